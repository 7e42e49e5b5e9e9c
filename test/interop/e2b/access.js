import assert from 'node:assert/strict'
import { once } from 'node:events'
import { test } from 'node:test'
import { AuthenticationError, Sandbox } from 'e2b'
import { bridge, create, get, request, until } from './shared.js'

const open = await create('plain')
const closed = await create('plain', { network: { allowPublicTraffic: false } })
for (const sandbox of [open, closed]) {
  await sandbox.files.write('/tmp/www/index.html', sandbox.sandboxId)
  await sandbox.commands.run('httpd -f -p 127.0.0.1:8080 -h /tmp/www', { background: true })
}
const traffic = { 'e2b-traffic-access-token': closed.trafficAccessToken }

test("a port's address", async () => {
  assert.equal(open.getHost(8080), `8080-${open.sandboxId}.localhost:3000`)
  await until(async () => (await get(open.getHost(8080), '/')).text === open.sandboxId)
  await until(async () => (await get(closed.getHost(8080), '/', traffic)).text === closed.sandboxId)
  const byHeaders = await fetch(bridge, { headers: { 'E2b-Sandbox-Id': open.sandboxId, 'E2b-Sandbox-Port': '8080' } })
  assert.equal(await byHeaders.text(), open.sandboxId)
  const { status, text } = await get(open.getHost(8081), '/')
  assert.equal(status, 502)
  assert.match(text, /port 8081/)
})

test('a connection that is upgraded carries bytes both ways', async () => {
  await open.files.write('/tmp/echo', `while read -r line && [ \${#line} -gt 1 ]; do :; done
    printf 'HTTP/1.1 101 Switching Protocols\\r\\nConnection: Upgrade\\r\\nUpgrade: echo\\r\\n\\r\\n'; exec cat`)
  await open.commands.run('nc -l -p 9000 -e sh /tmp/echo', { background: true })
  await open.commands.run('until netstat -ltn | grep -q :9000; do sleep 0.05; done')
  const [, socket] = await once(request(open.getHost(9000), '/', { connection: 'Upgrade', upgrade: 'echo' }), 'upgrade')
  socket.write('ping')
  assert.equal(String(await once(socket, 'data')), 'ping')
  socket.destroy()
})

test("one sandbox's credentials open no other", async () => {
  const as = (envdAccessToken) => new Sandbox({ sandboxId: closed.sandboxId, envdVersion: '0.5.7', envdAccessToken })
  assert.equal(await as(closed.envdAccessToken).files.read('/tmp/www/index.html'), closed.sandboxId)
  for (const token of [open.envdAccessToken, closed.trafficAccessToken, undefined]) {
    await assert.rejects(as(token).commands.run('true'), AuthenticationError)
    await assert.rejects(as(token).files.read('/tmp/www/index.html'), AuthenticationError)
    await assert.rejects(as(token).files.list('/'), AuthenticationError)
  }
  for (const headers of [{}, { 'e2b-traffic-access-token': open.envdAccessToken }]) {
    assert.equal((await get(closed.getHost(8080), '/', headers)).status, 403)
  }
  for (const apiKey of ['e2b_' + '0'.repeat(40), 'e2b_' + open.envdAccessToken]) {
    await assert.rejects(Sandbox.list({ apiKey }).nextItems(), AuthenticationError)
    await assert.rejects(Sandbox.connect(closed.sandboxId, { apiKey }), AuthenticationError)
  }
})

test('a signed URL opens one file, one way, for a time', async () => {
  const body = new FormData()
  body.append('file', new Blob(['sent']), 'ignored')
  assert.equal((await fetch(await open.uploadUrl('/tmp/up'), { method: 'POST', body })).status, 200)
  const url = await open.downloadUrl('/tmp/up', { useSignatureExpiration: 600 })
  assert.equal(await (await fetch(url)).text(), 'sent')
  const path = url.slice(bridge.length)
  assert.equal((await get(open.getHost(49983), path)).text, 'sent')
  assert.equal((await get(closed.getHost(49983), path)).status, 401)
  assert.equal((await fetch(url, { method: 'POST', body })).status, 401)
  assert.equal((await fetch(url.replace('%2Fup', '%2Fecho'))).status, 401)
  assert.equal((await fetch(await open.downloadUrl('/tmp/up', { useSignatureExpiration: -5 }))).status, 401)
})
