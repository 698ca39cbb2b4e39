// Figures as text. A figure that nobody reported is a dash, never a zero.

export const ABSENT = "–";

const INVISIBLE = /[\p{Cf}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}\x7f-\x9f]/gu;

const numbers = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? ABSENT : format(value));
};
const times = (options) => {
  const { format } = new Intl.DateTimeFormat(undefined, options);
  return (seconds) => format(seconds * 1000);
};

export const count = numbers();
export const compact = numbers({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = numbers({ style: "percent", maximumFractionDigits: 1 });
export const minute = times({ timeStyle: "short" });
export const second = times({ timeStyle: "medium" });
export const day = times({ dateStyle: "medium" });
export const moment = times({ dateStyle: "medium", timeStyle: "medium" });

const dollars = numbers({ style: "currency", currency: "USD" });
const cents = numbers({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });

export const money = (usd) => (usd > 0 && usd < 0.1 ? cents(usd) : dollars(usd));

/** The time alone if it is today's. */
export function when(seconds) {
  const isToday = new Date(seconds * 1000).toDateString() === new Date().toDateString();
  return isToday ? second(seconds) : moment(seconds);
}

/** For a `datetime-local` field, which takes the browser's time without a zone. */
export function localTime(seconds) {
  const time = new Date(seconds * 1000);
  return new Date(time - time.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 19);
}

export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function duration(ms) {
  if (ms == null) return ABSENT;
  if (ms < 999.5) return `${+ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  if (ms < 59_950) return `${+(ms / 1000).toPrecision(3)} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Indented JSON, with invisible characters spelled out, so that an approver sees all of it. */
export function json(value) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, 2).replace(INVISIBLE, (hidden) =>
    hidden.split("").map(escape).join(""),
  );
}

export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export const target = ({ provider, model }) => [provider, model].filter(Boolean).join(" / ");
