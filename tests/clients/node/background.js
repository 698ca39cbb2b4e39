// node background.js BASE_URL KEY ID prints what OpenAI's helpers make of a background response.
import OpenAI from "openai";

const [baseURL, apiKey, id] = process.argv.slice(2);
const { responses } = new OpenAI({ baseURL, apiKey });

const stream = responses.stream({ response_id: id, starting_after: 4 });
const numbers = [];
for await (const event of stream) numbers.push(event.sequence_number);
const streamed = (await stream.finalResponse()).output_text;
const polled = (await responses.retrieve(id)).output_text;

const started = await responses.create({ model: "helper", input: "Go", background: true });
const cancelled = (await responses.cancel(started.id)).status;
console.log(JSON.stringify({ numbers, streamed, polled, cancelled }));
