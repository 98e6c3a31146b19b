/** Gives a function that draws whole numbers below its argument, the same ones for the same seed. */
export function seeded(seed) {
  return (below) => {
    seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
    return (seed >>> 8) % below;
  };
}

export function noise(length) {
  const draw = seeded(length);
  return Uint8Array.from({ length }, () => draw(256));
}

export const utf8 = (text) => new TextEncoder().encode(text);
export const hex = (bytes) => Array.from(new Uint8Array(bytes), (it) => it.toString(16).padStart(2, "0")).join("");

export function expect(found, wanted) {
  if (found !== wanted) throw new Error(`expected ${wanted}, and found ${found}`);
}
