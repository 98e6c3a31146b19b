import { Bucket } from "#cloister";

import { noise, seeded } from "./input.js";

const FILE = noise(65536);
const SORTED = Array.from({ length: 100_000 }, (_, at) => 3 * at);

export const sleep = () => new Promise((resolve) => setTimeout(() => resolve("slept"), 1000));

/** Stores a file of 64 KiB. */
export function uploader() {
  new Bucket("").set("upload", FILE);
  return FILE.length;
}

export function binarySearch() {
  const draw = seeded(1);
  let found = 0;
  for (let turn = 0; turn < 2000; turn++) {
    const sought = draw(3 * SORTED.length);
    let [low, high] = [0, SORTED.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (SORTED[middle] < sought) low = middle + 1;
      else high = middle;
    }
    if (SORTED[low] === sought) found++;
  }
  return found;
}

export function partialSums() {
  const terms = [(k) => 1 / k, (k) => 1 / (k * k), (k) => (2 / 3) ** k, (k) => 1 / (k ** 3 * Math.sin(k) ** 2)];
  return terms.map((term) => {
    let sum = 0;
    for (let k = 1; k <= 5000; k++) sum += term(k);
    return sum.toFixed(9);
  });
}
