import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox, SandboxNotFoundError, TimeoutError } from 'e2b'
import { create, output, until } from './shared.js'

const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000
const ids = async (options) => (await Sandbox.list(options).nextItems()).map((info) => info.sandboxId)

test('create, connect, timeout and kill', async () => {
  const sandbox = await Sandbox.create({ metadata: { user: 'ann' }, envs: { COLOUR: 'red' }, timeoutMs: 600_000 })
  const info = await sandbox.getInfo()
  assert.deepEqual(
    [info.templateId, info.state, info.metadata, info.cpuCount, info.memoryMB],
    ['box', 'running', { user: 'ann' }, 2, 128],
  )
  const again = await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 10_000 })
  assert.equal(await output(again, 'echo $COLOUR $E2B_SANDBOX_ID'), `red ${sandbox.sandboxId}`)
  assert.ok((await secondsLeft(sandbox)) > 400, 'connect has shortened the timeout')
  await sandbox.connect({ timeoutMs: 3_600_000 })
  assert.ok((await secondsLeft(sandbox)) > 3000, 'connect has not extended the timeout')
  await sandbox.setTimeout(200_000)
  assert.ok((await secondsLeft(sandbox)) <= 200)

  const command = await sandbox.commands.run('sleep 1000', { background: true })
  assert.equal(await sandbox.isRunning(), true)
  assert.equal(await sandbox.kill(), true)
  assert.equal(await sandbox.kill(), false)
  assert.equal(await sandbox.isRunning(), false)
  assert.deepEqual(await ids(), [])
  await assert.rejects(command.wait(), TimeoutError)
  await assert.rejects(Sandbox.connect(sandbox.sandboxId), SandboxNotFoundError)
  await assert.rejects(sandbox.commands.run('true'), SandboxNotFoundError)
  await assert.rejects(sandbox.files.exists('/'), /not running/)
})

test('lists filter, sort and page over all templates', async () => {
  const odd = { 'a key&': 'é=%20 +&' }
  const made = []
  for (const [template, metadata] of [['plain', odd], ['box', {}], ['plain', {}]]) {
    made.push((await create(template, { metadata: { list: 'yes', ...metadata } })).sandboxId)
  }
  const query = { metadata: { list: 'yes' } }
  assert.deepEqual(await ids({ query, order: 'asc' }), made)
  assert.deepEqual(await ids({ query: { metadata: odd } }), [made[0]])
  assert.deepEqual(await ids({ query: { ...query, template: 'box' } }), [made[1]])
  assert.deepEqual(await ids({ query: { ...query, state: ['paused'] } }), [])
  assert.deepEqual(await ids({ query: { startedAfter: new Date(Date.now() + 1000) } }), [])
  const pages = []
  for (const list = Sandbox.list({ query, limit: 2 }); list.hasNext; ) pages.push((await list.nextItems()).map((info) => info.sandboxId))
  assert.deepEqual(pages, [[made[2], made[1]], [made[0]]])
})

test('a pause and a fork keep files, and no process', async () => {
  const sandbox = await create('box', { metadata: { user: 'bob' }, envs: { COLOUR: 'blue' } })
  await sandbox.files.write('/etc/note', 'first')
  await sandbox.commands.run('sleep 1000', { background: true })
  const forks = await sandbox.fork({ count: 2 })
  for (const fork of forks) {
    assert.ok(fork instanceof Sandbox, fork)
    assert.equal(await output(fork, 'echo $(cat /etc/note) $COLOUR; echo changed >/etc/note'), 'first blue')
    assert.deepEqual((await fork.getInfo()).metadata, { user: 'bob' })
    assert.deepEqual(await fork.commands.list(), [])
    await fork.kill()
  }
  assert.equal((await sandbox.commands.list()).length, 1)

  for (const [before, next] of [['first', 'second'], ['second', 'third']]) {
    assert.equal(await sandbox.pause(), true)
    assert.equal(await sandbox.pause({ keepMemory: false }), false)
    assert.equal(await sandbox.isRunning(), false)
    assert.deepEqual(await ids({ query: { state: ['paused'] } }), [sandbox.sandboxId])
    await sandbox.connect()
    assert.equal(await output(sandbox, `echo $(cat /etc/note) $COLOUR; echo ${next} >/etc/note`), `${before} blue`)
    assert.deepEqual(await sandbox.commands.list(), [])
  }
})

test('a timeout kills or pauses', async () => {
  const [killed, paused] = await Promise.all([create('box'), create('box', { lifecycle: { onTimeout: 'pause' } })])
  await paused.files.write('kept', 'yes')
  await Promise.all([killed.setTimeout(1000), paused.setTimeout(1000)])
  await until(async () => !(await killed.isRunning()) && !(await paused.isRunning()))
  await assert.rejects(killed.getInfo(), SandboxNotFoundError)
  assert.equal((await paused.getInfo()).state, 'paused')
  await paused.connect()
  assert.equal(await paused.files.read('kept'), 'yes')
})

test('what is not served is refused by name', async () => {
  const sandbox = await create('plain')
  for (const [call, name] of [
    [() => Sandbox.create('python'), /no template "python".*box and plain/],
    [() => Sandbox.create({ allowInternetAccess: false }), /not serve allow_internet_access/],
    [() => Sandbox.create({ network: { denyOut: ['0.0.0.0/0'] } }), /not serve network.denyOut/],
    [() => Sandbox.create({ volumeMounts: { '/data': 'data' } }), /not serve volumeMounts/],
    [() => Sandbox.create({ lifecycle: { onTimeout: 'pause', autoResume: true } }), /not serve autoResume/],
    [() => Sandbox.create({ metadata: { long: 'x'.repeat(256) } }), /metadata "long"/],
    [() => Sandbox.create('plain', { envs: { A: 'b' } }), /per_unit/],
    [() => Sandbox.create('plain', { lifecycle: { onTimeout: 'pause' } }), /not serve autoPause for the template plain/],
    [() => sandbox.pause(), /not serve pause for the template plain/],
    [() => sandbox.fork(), /not serve fork for the template plain/],
    [() => sandbox.createSnapshot(), /not serve POST .*snapshots/],
    [() => sandbox.getMetrics(), /not serve GET .*metrics/],
    [() => sandbox.updateNetwork({}), /not serve PUT .*network/],
    [() => sandbox.files.watchDir('/tmp', () => {}), /not serve Filesystem.WatchDir/],
  ]) {
    await assert.rejects(call, name)
  }
})
