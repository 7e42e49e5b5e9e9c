// A game server on Agones' own SDK. It watches and pings from its start, and calls whichever method a test posts to port 8080.
const http = require("node:http");
const AgonesSDK = require("@google-cloud/agones-sdk");

const sdk = new AgonesSDK();
const watched = [];
const streamErrors = [];
const noteError = (error) => streamErrors.push(String(error));

async function main() {
	await sdk.connect();
	sdk.watchGameServer((gameServer) => watched.push(gameServer), noteError);
	const pings = setInterval(() => sdk.health(noteError), 100);
	const own = {
		watched: () => watched,
		streamErrors: () => streamErrors,
		stopPings: () => clearInterval(pings),
	};
	process.on("SIGTERM", () => {
		sdk.getGameServer().then((last) => console.log("stopped as " + last.status.state)).finally(() => process.exit(0));
	});
	http.createServer(async (request, response) => {
		let body = "";
		for await (const piece of request) body += piece;
		const [method, part] = request.url.slice(1).split(".").reverse();
		const target = part ? sdk[part] : method in own ? own : sdk;
		try {
			response.end(JSON.stringify((await target[method](...JSON.parse(body))) ?? null));
		} catch (error) {
			response.end(`error ${error.code}: ${error.details ?? error}`);
		}
	}).listen(8080, () => console.log("serving"));
}

main();
