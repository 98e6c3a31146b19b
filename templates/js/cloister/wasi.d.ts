// The imports of ../wit, as the engine binds them.

declare module "wasi:io/streams@0.2.10" {
  export type Handle = Disposable;
  export interface InputStream extends Handle {
    blockingRead(length: bigint): Uint8Array;
  }
  export interface OutputStream extends Handle {
    checkWrite(): bigint;
    write(contents: Uint8Array): void;
    blockingFlush(): void;
  }
}

declare module "wasi:http/types@0.2.10" {
  import type { Handle, InputStream, OutputStream } from "wasi:io/streams@0.2.10";
  export class Fields {
    static fromList(entries: [string, Uint8Array][]): Fields;
    entries(): [string, Uint8Array][];
  }
  export interface IncomingRequest extends Handle {
    method(): { tag: string; val?: string };
    pathWithQuery(): string | undefined;
    headers(): Fields & Handle;
    consume(): Handle & { stream(): InputStream };
  }
  export class OutgoingResponse {
    constructor(headers: Fields);
    setStatusCode(status: number): void;
    body(): OutgoingBody;
  }
  export class OutgoingBody {
    static finish(body: OutgoingBody, trailers: undefined): void;
    write(): OutputStream;
  }
  export class ResponseOutparam {
    static set(out: ResponseOutparam, response: { tag: "ok"; val: OutgoingResponse }): void;
  }
}

declare module "wasi:filesystem/preopens@0.2.10" {
  import type { Handle, InputStream } from "wasi:io/streams@0.2.10";
  interface Descriptor extends Handle {
    openAt(how: { symlinkFollow: boolean }, path: string, open: object, access: { read: boolean }): Descriptor;
    readViaStream(offset: bigint): InputStream;
  }
  export function getDirectories(): [Descriptor, string][];
}

declare module "wasi:config/store@0.2.0-rc.1" {
  export function get(key: string): string | undefined;
}

declare module "wasi:keyvalue/store@0.2.0-draft" {
  export interface Bucket extends Disposable {
    get(key: string): Uint8Array | undefined;
    set(key: string, value: Uint8Array): void;
    delete(key: string): void;
  }
  export function open(name: string): Bucket;
}

declare module "wasi:keyvalue/atomics@0.2.0-draft" {
  import type { Bucket } from "wasi:keyvalue/store@0.2.0-draft";
  export function increment(bucket: Bucket, key: string, delta: bigint): bigint;
}
