// Builds app.js or app.ts, with all that it imports, into .build/app.wasm.

import { spawnSync } from "node:child_process";
import process from "node:process";

import { build } from "esbuild";

const options = { bundle: true, external: ["wasi:*", "cloister:*"], format: "esm", outfile: ".build/app.js", target: "es2022" };

const { metafile } = await build({ ...options, entryPoints: ["./app"], metafile: true, write: false });
const { exports } = metafile.outputs[options.outfile];
const hasStartUp = exports.includes("startUp") || exports.includes("resume");
const ownOrEmpty = (name) => (exports.includes(name) ? `export { ${name} } from "./app";` : `export function ${name}() {}`);

const contents = [
  `import { handle } from "./app"; import { serve } from "./cloister/http";`,
  `export const incomingHandler = serve(handle);`,
  ...(hasStartUp ? ["startUp", "resume"].map(ownOrEmpty) : []),
].join("\n");
await build({ ...options, stdin: { contents, resolveDir: "." } });

const world = ["--wit", "wit", "--world-name", hasStartUp ? "app-with-start-up" : "app"];
const componentize = ["componentize", options.outfile, ...world, "--out", ".build/app.wasm"];
process.exit(spawnSync("node_modules/.bin/jco", componentize, { stdio: "inherit" }).status ?? 1);
