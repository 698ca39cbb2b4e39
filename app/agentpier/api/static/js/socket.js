// A `fetch` for answers that stay open. A browser allows six connections to a host, for all its
// windows together, and a WebSocket is not among them. See api/dashboard_socket.py.

/** Where no socket can be opened, as behind some proxies, it is a plain `fetch`. */
export async function overSocket(address, init) {
  const { headers, body = "", signal } = init;
  signal?.throwIfAborted();
  const socket = new WebSocket(new URL("dashboard/stream", location).href.replace("http", "ws"));
  socket.binaryType = "arraybuffer";
  const [path, query] = address.split("?");
  const bytes = new TextEncoder().encode(body);
  const answer = Promise.withResolvers();
  let pieces;
  const stream = new ReadableStream({ start: (controller) => (pieces = controller) });

  function end(error) {
    signal?.removeEventListener("abort", abort);
    socket.onmessage = socket.onclose = null;
    // Closing a socket that is still connecting would be logged as an error.
    socket.onopen = () => socket.close();
    if (socket.readyState === WebSocket.OPEN) socket.close();
    if (!error) return pieces.close();
    answer.reject(error);
    pieces.error(error);
  }

  const abort = () => end(signal.reason);
  signal?.addEventListener("abort", abort);
  socket.onclose = () => {
    answer.resolve(fetch(address, init));
    end();
  };
  socket.onopen = () => {
    socket.onclose = () => end(new Error("The connection to the server was lost."));
    socket.send(JSON.stringify({ path, query, headers, size: bytes.length }));
  };
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string")
      return data.byteLength ? pieces.enqueue(new Uint8Array(data)) : end();
    const head = JSON.parse(data);
    if (head.status === 100) socket.send(bytes);
    else answer.resolve(new Response(stream, head));
  };
  return answer.promise;
}
