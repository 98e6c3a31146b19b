import { getDirectories } from "wasi:filesystem/preopens@0.2.10";

import { closing, payload, readAll } from "./handles";

/** Reads a file from a folder that the manifest lists in `files`. */
export function readFile(path: string): Uint8Array<ArrayBuffer> {
  const roots = getDirectories().map(([root, at]) => ({ root, at: at.replace(/\/?$/, "/") }));
  try {
    const found = roots.sort((a, b) => b.at.length - a.at.length).find(({ at }) => path.startsWith(at));
    if (!found) throw new Error("no folder in `files` holds it");
    const file = found.root.openAt({ symlinkFollow: true }, path.slice(found.at.length), {}, { read: true });
    return closing(file, () => closing(file.readViaStream(0n), readAll));
  } catch (cause) {
    throw new Error(`cannot read ${path}: ${payload(cause) ?? cause}`, { cause });
  } finally {
    for (const { root } of roots) closing(root, () => undefined);
  }
}
