// Wasmtime's handles, which have to be closed by hand.

import type { Handle, InputStream } from "wasi:io/streams@0.2.10";

const READ_BYTES = 1n << 20n;
const DISPOSE = Symbol.dispose ?? Symbol.for("dispose");

/** Uses a handle, and then closes it. */
export function closing<H extends Handle, T>(handle: H, use: (handle: H) => T): T {
  try {
    return use(handle);
  } finally {
    handle[DISPOSE as typeof Symbol.dispose]();
  }
}

/** What an import threw, as the interface defines it. */
export function payload(error: unknown): unknown {
  return (error as { payload?: unknown }).payload;
}

export function readAll(stream: InputStream): Uint8Array<ArrayBuffer> {
  const chunks: Uint8Array[] = [];
  try {
    for (;;) chunks.push(stream.blockingRead(READ_BYTES));
  } catch (error) {
    if ((payload(error) as { tag?: string } | undefined)?.tag !== "closed") throw error;
  }
  const whole = new Uint8Array(chunks.reduce((sum, chunk) => sum + chunk.length, 0));
  chunks.reduce((at, chunk) => (whole.set(chunk, at), at + chunk.length), 0);
  return whole;
}
