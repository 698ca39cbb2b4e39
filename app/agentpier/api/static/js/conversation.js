// The playground's conversation: what the model is given of it, and how it outlasts a reload.
//
// A turn is plain data: its `question`, `model`, `text` and `steps`, and once it is over its
// `ending`, which is `answered`, `stopped` or `failed`.

import { savedKey } from "./api.js";
import { randomHex } from "./random.js";

const ITEM = `agentpier.playground:${location.pathname}`;
const NOTED_CHARS = 2000;
const UNFINISHED = {
  stopped: "The user stopped this answer before it was finished.",
  failed: "This answer broke off with an error before it was finished.",
  answered: "This answer had no text.",
};

const owner = savedKey();

export const newConversation = () => ({ id: `playground-${randomHex(8)}`, turns: [] });

export const savedConversation = () => JSON.parse(sessionStorage.getItem(ITEM));

/** False if the browser has no room for it. After a change of key nothing is kept. */
export function saveConversation(conversation) {
  sessionStorage.removeItem(ITEM);
  try {
    if (savedKey() === owner) sessionStorage.setItem(ITEM, JSON.stringify(conversation));
    return true;
  } catch {
    return false;
  }
}

const toolsOf = (turn) => turn.steps.filter(({ kind }) => kind === "tool");

export const hasRunTool = (turn) => toolsOf(turn).some(({ hasStarted }) => hasStarted);

/** A failure that did nothing can simply be tried again. */
export const isLeftOut = (turn) => turn.ending === "failed" && !hasRunTool(turn);

/**
 * What is added to an answer that is not whole. The gateway remembers tool calls only behind a
 * finished answer, and a model that knew nothing of them would make them again.
 */
export function noteOn(turn) {
  const isWhole = turn.ending === "answered" && turn.text.trim();
  const tools = toolsOf(turn);
  if (!turn.ending || isWhole || isLeftOut(turn) || !(turn.text.trim() || tools.length)) return "";
  return `[${[UNFINISHED[turn.ending], ...tools.map(callNote)].join("\n")}]`;
}

function callNote({ tool_name, arguments: values, hasStarted, end, result, error }) {
  const cut = (text) => (text.length > NOTED_CHARS ? `${text.slice(0, NOTED_CHARS)}…` : text);
  const call = `The call ${tool_name}(${cut(JSON.stringify(values) ?? "")})`;
  if (!hasStarted) return `${call} was not run.`;
  if (!end) return `${call} was started, and may have taken effect.`;
  if (error != null) return `${call} was started, and ended with: ${cut(error)}`;
  return `${call} was run${result == null ? "." : `, and gave: ${cut(result)}`}`;
}

/** Some providers refuse an empty message, so a question with no answer stands alone. */
export function messagesOf(turns) {
  return turns
    .filter((turn) => !isLeftOut(turn))
    .flatMap((turn) => {
      const content = [turn.text, noteOn(turn)].filter((part) => part.trim()).join("\n\n");
      const question = { role: "user", content: turn.question };
      return content
        ? [question, { role: "assistant", content: content.toWellFormed() }]
        : question;
    });
}
