// Which lines of a text have changed.

/** Past this many pairs of lines, the changed part is shown as removed and added whole. */
const MAX_PAIRS = 9_000_000;

/** Each line keeps its ending, so that a change to that counts too. */
export const linesOf = (text) => text.match(/[^\n]*\n|[^\n]+/g) ?? [];

/** Rows of `[sign, line]`, where the sign is "-", "+" or " ". */
export function diff(before, after) {
  const [old, next] = [linesOf(before), linesOf(after)];
  const shorter = Math.min(old.length, next.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === next[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === next.at(-1 - tail)) tail++;
  const middle = (lines) => lines.slice(head, lines.length - tail);
  return [
    ...signed(" ", old.slice(0, head)),
    ...align(middle(old), middle(next)),
    ...signed(" ", old.slice(old.length - tail)),
  ];
}

const signed = (sign, lines) => lines.map((line) => [sign, line]);

/** `common[i][j]` is how many lines `old` from `i` on and `next` from `j` on can share. */
function align(old, next) {
  const rows = [];
  let [i, j] = [0, 0];
  if (old.length * next.length <= MAX_PAIRS) {
    const common = Array.from({ length: old.length + 1 }, () => new Uint16Array(next.length + 1));
    for (let a = old.length - 1; a >= 0; a--) {
      const [row, below] = [common[a], common[a + 1]];
      for (let b = next.length - 1; b >= 0; b--)
        row[b] = old[a] === next[b] ? below[b + 1] + 1 : Math.max(below[b], row[b + 1]);
    }
    while (i < old.length && j < next.length) {
      if (old[i] === next[j]) {
        rows.push([" ", old[i++]]);
        j++;
      } else if (common[i + 1][j] >= common[i][j + 1]) rows.push(["-", old[i++]]);
      else rows.push(["+", next[j++]]);
    }
  }
  return [...rows, ...signed("-", old.slice(i)), ...signed("+", next.slice(j))];
}
