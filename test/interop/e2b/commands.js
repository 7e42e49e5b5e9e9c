import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { test } from 'node:test'
import { CommandExitError, InvalidArgumentError, NotFoundError, TimeoutError } from 'e2b'
import { create, output, until } from './shared.js'

const sandbox = await create('plain')

test('output, exit codes, users, folders and variables', async () => {
  await assert.rejects(sandbox.commands.run('echo out; echo err >&2; exit 3'), (error) => {
    assert.ok(error instanceof CommandExitError, error)
    assert.deepEqual([error.exitCode, error.stdout, error.stderr], [3, 'out\n', 'err\n'])
    return true
  })
  const options = { user: 'www-data', cwd: '/tmp', envs: { A: 'é b' } }
  assert.equal(await output(sandbox, 'echo $(id -un) $PWD $A', options), 'www-data /tmp é b')
  assert.equal(await output(sandbox, 'cat'), '')
  await assert.rejects(sandbox.commands.run('true', { cwd: '/missing' }), InvalidArgumentError)
  await assert.rejects(sandbox.commands.run('true', { user: 'ghost' }), /ghost/)
  const { stdout } = await sandbox.commands.run('seq 500000')
  assert.equal(createHash('md5').update(stdout).digest('hex') + '  -', await output(sandbox, 'seq 500000 | md5sum'))
  const many = await Promise.all([...Array(20).keys()].map((i) => output(sandbox, `echo ${i}`)))
  assert.deepEqual(many.map(Number), [...Array(20).keys()])
})

test('a background command outlives its stream, and takes input', async () => {
  const first = await sandbox.commands.run('tr a-z A-Z', { background: true, stdin: true })
  await first.disconnect()
  const [listed] = await sandbox.commands.list()
  assert.deepEqual([listed.pid, listed.cmd, listed.args], [first.pid, '/bin/bash', ['-l', '-c', 'tr a-z A-Z']])
  const second = await sandbox.commands.connect(first.pid)
  await second.sendStdin('hello\n')
  await second.closeStdin()
  assert.equal((await second.wait()).stdout, 'HELLO\n')
  await assert.rejects(sandbox.commands.connect(first.pid), NotFoundError)
})

test('a kill or a timeout ends a command with its children', async () => {
  const noneLeft = async () => (await output(sandbox, 'ps -o comm,args | grep -c "^sleep.*777" || true')) === '0'
  const command = await sandbox.commands.run('sleep 777 | cat', { background: true })
  assert.equal(await command.kill(), true)
  await assert.rejects(command.wait(), { exitCode: -1 })
  assert.equal(await command.kill(), false)
  await until(noneLeft)
  await assert.rejects(sandbox.commands.run('sleep 777 | cat', { timeoutMs: 1000 }), TimeoutError)
  await until(noneLeft)
})

test('a terminal', async () => {
  let screen = ''
  const onData = (data) => (screen += Buffer.from(data))
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData })
  const type = async (line, answer) => {
    await sandbox.pty.sendInput(terminal.pid, Buffer.from(line + '\n'))
    await until(() => screen.includes(answer))
  }
  await type('stty size', '24 80')
  await sandbox.pty.resize(terminal.pid, { cols: 132, rows: 50 })
  await terminal.disconnect()
  const again = await sandbox.pty.connect(terminal.pid, { onData })
  await type('echo $TERM $(stty size)', 'xterm-256color 50 132')
  await type('exit 7', 'exit 7')
  await assert.rejects(again.wait(), { exitCode: 7 })
})
