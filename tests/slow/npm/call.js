// Calls one tool with the TypeScript SDK, and prints the progress that it heard and the result.
const [generation, url, key, name] = process.argv.slice(2);
const isOld = generation === "1";
const { Client } = await import(
  isOld ? "@modelcontextprotocol/sdk/client/index.js" : "@modelcontextprotocol/client"
);
const { StreamableHTTPClientTransport } = await import(
  isOld ? "@modelcontextprotocol/sdk/client/streamableHttp.js" : "@modelcontextprotocol/client"
);

const client = new Client(
  { name: "test", version: "1" },
  isOld ? {} : { versionNegotiation: { mode: "auto" } },
);
const errors = [];
client.onerror = (error) => errors.push(String(error));
const requestInit = { headers: { authorization: `Bearer ${key}` } };
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
await client.connect(transport);
await client.listTools(); // From then on, the SDK checks each result against its tool's schema.

// The test approves only after this time limit, so the call lives on its progress alone.
const progress = [];
const options = {
  onprogress: (report) => progress.push(report.message),
  timeout: 2000,
  resetTimeoutOnProgress: true,
};
const result = await client.callTool({ name, arguments: {} }, ...(isOld ? [undefined] : []), options);
console.log(JSON.stringify({ version: transport.protocolVersion, progress, result, errors }));
await client.close();
