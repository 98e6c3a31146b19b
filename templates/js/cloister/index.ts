// A function's requests, state, secrets and files. For outgoing calls it has the web's own `fetch`.

export { readFile } from "./files";
export type { Answer, Request } from "./http";
export { Bucket, secret, setting } from "./state";
