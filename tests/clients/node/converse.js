// node converse.js CLIENT BASE_URL MODEL QUESTION... prints the typed answers as JSON.
import { createOpenAI } from "@ai-sdk/openai";
import { Output, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const [client, baseURL, model, ...questions] = process.argv.slice(2);
const connection = { baseURL, apiKey: "any" };
const Place = z.object({ city: z.string() });
const Report = z.object({ city: z.string(), total: z.number() });
const weather = ({ city }) => `Snow in ${city}`;

// Its own logger also writes to stdout, which is for the answers.
globalThis.AI_SDK_LOG_WARNINGS = ({ warnings }) => warnings.forEach((w) => console.warn(JSON.stringify(w)));

// Each of these answers the last question in `history`, and adds its turns to it.
const clients = {
  async openaiChat(history) {
    const runner = new OpenAI(connection).chat.completions.runTools({
      model,
      messages: history,
      stream: true,
      tools: [zodFunction({ name: "weather", parameters: Place, function: weather })],
      response_format: zodResponseFormat(Report, "report"),
    });
    const completion = await runner.finalChatCompletion();
    history.splice(0, Infinity, ...runner.messages);
    return completion.choices[0].message.parsed;
  },

  async openaiResponses(history) {
    const response = await new OpenAI(connection).responses
      .stream({
        model,
        input: history,
        tools: [zodResponsesFunction({ name: "weather", parameters: Place })],
        text: { format: zodTextFormat(Report, "report") },
      })
      .finalResponse();
    history.push(...response.output);
    const call = response.output.at(-1);
    if (call.type !== "function_call") return response.output_parsed;
    const output = weather(call.parsed_arguments);
    history.push({ type: "function_call_output", call_id: call.call_id, output });
    return clients.openaiResponses(history);
  },

  vercelChat: (history) => vercel(createOpenAI(connection).chat(model), history),
  vercelResponses: (history) => vercel(createOpenAI(connection)(model), history),
  vercelUnstored: (history) => vercel(createOpenAI(connection)(model), history, { store: false }),
};

async function vercel(model, history, openai = {}) {
  const result = streamText({
    model,
    messages: history,
    providerOptions: { openai },
    tools: { weather: tool({ inputSchema: Place, execute: weather }) },
    output: Output.object({ schema: Report }),
    stopWhen: stepCountIs(5),
    experimental_telemetry: { isEnabled: false },
  });
  await result.consumeStream();
  history.push(...(await result.response).messages);
  return result.output;
}

const history = [];
const reports = [];
for (const content of questions) {
  history.push({ role: "user", content });
  reports.push(await clients[client](history));
}
console.log(JSON.stringify(reports));
