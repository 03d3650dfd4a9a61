// A proxy on loopback that adds the bearer token, which the suite has no way to send.
// Its own origin becomes the server's, whose port differs. Every other header goes on as it came.
import http from "node:http";

const server = new URL(process.argv[2]);
const origin = () => `http://127.0.0.1:${proxy.address().port}`;
const proxy = http.createServer((request, response) => {
  const given = request.rawHeaders.map((value) => (value === origin() ? server.origin : value));
  const headers = [...given, "Authorization", `Bearer ${process.argv[3]}`];
  const options = { host: server.hostname, port: server.port, method: request.method, path: request.url, headers };
  const onward = http.request({ ...options, agent: false }, (answer) => {
    response.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
    answer.on("error", () => response.destroy()).pipe(response);
  });
  onward.on("error", () => response.destroy());
  response.on("close", () => onward.destroy());
  request.pipe(onward);
});
proxy.listen(0, "127.0.0.1", () => console.log(origin() + server.pathname));
