# From the repository's root: docker build -f deploy/Dockerfile -t cloister .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# One at a time, so that cargo merges no feature that the host asks for into the node.
RUN cargo build --release --locked --package cloister-node && cargo build --release --locked --package cloister

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 /data
COPY --from=build /source/target/release/cloister /source/target/release/cloister-node /usr/local/bin/
USER 65532:65532
EXPOSE 8443 9090
ENTRYPOINT ["cloister"]
