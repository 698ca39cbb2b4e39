// Timers that end with their page.

/** A trigger for `work`, which then runs at once, but never overlaps and rests `ms` between runs. */
export function paced(work, ms, signal) {
  let isWanted = false;
  let isBusy = false;
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    try {
      while (isWanted && !signal?.aborted) {
        isWanted = false;
        await work();
        await sleep(ms);
      }
    } finally {
      isBusy = false;
    }
  };
}

export function every(ms, work, signal) {
  const timer = setInterval(work, ms);
  signal?.addEventListener("abort", () => clearInterval(timer));
}

export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
