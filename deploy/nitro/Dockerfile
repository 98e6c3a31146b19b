# What `nitro-cli build-enclave` makes an enclave of. Build it in target/image; docs/hardware.md has the steps.
FROM scratch
COPY cloister-node /cloister-node
# An enclave reaches its parent instance at context id 3.
ENV CLOISTER_DOOR=vsock:3
CMD ["/cloister-node", "serve"]
