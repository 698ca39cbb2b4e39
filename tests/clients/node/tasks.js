// node tasks.js BASE_URL prints, as JSON, what OpenAI's package makes of each route.
import OpenAI, { toFile } from "openai";

const openai = new OpenAI({ baseURL: process.argv[2], apiKey: "any", maxRetries: 0 });
const file = (name) => toFile(Buffer.from("some bytes"), name);
const all = async (stream, pick) => {
  const picked = [];
  for await (const event of await stream) picked.push(pick(event));
  return picked;
};

const heard = async (fields) => openai.audio.transcriptions.create({ file: await file("a.mp3"), ...fields });
const picture = { model: "gpt-image-1", prompt: "A pier" };
const gap = { model: "davinci-002", prompt: "return ", suffix: "\n" };
const speech = await openai.audio.speech.create({ model: "tts-1", input: "Hi", voice: "ash" });

console.log(
  JSON.stringify({
    transcript: (await heard({ model: "whisper-1", timestamp_granularities: ["word"] })).text,
    subtitles: await heard({ model: "whisper-1", response_format: "vtt" }),
    transcribing: await all(heard({ model: "gpt-4o-transcribe", stream: true }), (e) => e.delta ?? e.text),
    translation: (await openai.audio.translations.create({ model: "whisper-1", file: await file("a.mp3") })).text,
    speech: (await speech.arrayBuffer()).byteLength,
    image: (await openai.images.generate(picture)).data[0].b64_json,
    editing: await all(
      openai.images.edit({ ...picture, image: [await file("a.png"), await file("b.png")], stream: true }),
      (e) => e.type,
    ),
    flagged: (await openai.moderations.create({ input: "kill" })).results[0].flagged,
    completion: (await openai.completions.create(gap)).choices[0].text,
    completing: await all(openai.completions.create({ ...gap, stream: true }), (e) => e.choices[0].text),
  }),
);
