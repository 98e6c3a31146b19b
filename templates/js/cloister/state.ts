import * as config from "wasi:config/store@0.2.0-rc.1";
import { increment } from "wasi:keyvalue/atomics@0.2.0-draft";
import * as store from "wasi:keyvalue/store@0.2.0-draft";

import { closing, payload } from "./handles";

/** One of the buckets that the manifest lists in `buckets`. */
export class Bucket {
  constructor(readonly name = "default") {}

  get(key: string): Uint8Array | undefined {
    return this.use((bucket) => bucket.get(key));
  }

  getText(key: string): string | undefined {
    const value = this.get(key);
    return value && new TextDecoder().decode(value);
  }

  set(key: string, value: string | Uint8Array): void {
    this.use((bucket) => bucket.set(key, typeof value === "string" ? new TextEncoder().encode(value) : value));
  }

  delete(key: string): void {
    this.use((bucket) => bucket.delete(key));
  }

  /** Adds to a counter, which starts at 0, and gives the sum. */
  increment(key: string, by = 1): number {
    return Number(this.use((bucket) => increment(bucket, key, BigInt(by))));
  }

  private use<T>(action: (bucket: store.Bucket) => T): T {
    try {
      return closing(store.open(this.name), action);
    } catch (cause) {
      throw new Error(`bucket ${this.name}: ${JSON.stringify(payload(cause)) ?? cause}`, { cause });
    }
  }
}

/** A value from the manifest's `config`. */
export function setting(name: string): string | undefined {
  return config.get(name);
}

/** A secret that the manifest lists in `secrets`, and `cloister secret set` has set. */
export function secret(name: string): string {
  const value = config.get(name);
  if (value === undefined) throw new Error(`the secret ${name} is not set, or not listed in \`secrets\``);
  return value;
}
