import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { test } from 'node:test'
import { FileNotFoundError, InvalidArgumentError, NotEnoughSpaceError } from 'e2b'
import { create, output } from './shared.js'

const sandbox = await create('box')
const { files } = sandbox

test('writes and reads', async () => {
  const written = await files.write('a b/é.txt', 'text')
  assert.deepEqual([written.name, written.path, written.type], ['é.txt', '/root/a b/é.txt', 'file'])
  assert.equal(await output(sandbox, 'cat "a b/é.txt"'), 'text')
  await files.write([{ path: '/tmp/many/one', data: '1' }, { path: '/tmp/many/deep/empty', data: '' }])
  assert.deepEqual([await files.read('/tmp/many/one'), await files.read('/tmp/many/deep/empty')], ['1', ''])
  const blob = new Blob([randomBytes(3 << 20)])
  for (const [data, options] of [[blob, {}], [blob, { gzip: true }], [blob.stream(), {}]]) {
    await files.remove('large')
    await files.write('large', data, options)
    assert.ok(Buffer.from(await blob.arrayBuffer()).equals(await files.read('large', { format: 'bytes', ...options })))
  }
  await assert.rejects(files.write([{ path: 'q"x', data: '1' }, { path: 'q%22x', data: '2' }]), /ambiguous/)
  assert.equal((await files.write('q"x', '1')).name, 'q"x')
  await assert.rejects(files.read('missing'), FileNotFoundError)
  await assert.rejects(files.read('/tmp'), InvalidArgumentError)
  await assert.rejects(files.write('too-large', new Blob([Buffer.alloc(80 << 20)])), NotEnoughSpaceError)
})

test('folders and entries', async () => {
  assert.deepEqual([await files.makeDir('/tmp/tree/sub'), await files.makeDir('/tmp/tree/sub')], [true, false])
  await files.write('/tmp/tree/sub/file', 'four')
  await assert.rejects(files.makeDir('/tmp/tree/sub/file'))
  await sandbox.commands.run('ln -s sub /tmp/tree/link')
  const listed = async (depth) => (await files.list('/tmp/tree', { depth })).map((entry) => `${entry.name} ${entry.type}`)
  assert.deepEqual(await listed(1), ['link dir', 'sub dir'])
  assert.deepEqual(await listed(2), ['link dir', 'sub dir', 'file file'])
  assert.equal((await files.getInfo('/tmp/tree/link')).symlinkTarget, 'sub')
  const moved = await files.rename('/tmp/tree/sub/file', '/tmp/tree/new/name')
  assert.deepEqual([moved.path, moved.size, moved.mode, moved.permissions], ['/tmp/tree/new/name', 4, 0o644, '-rw-r--r--'])
  assert.ok(Math.abs(moved.modifiedTime - Date.now()) < 60_000)
  await files.remove('/tmp/tree')
  assert.equal(await files.exists('/tmp/tree'), false)
  await assert.rejects(files.list('/tmp/tree'), FileNotFoundError)
})

test('a user has its own rights', async () => {
  const user = 'www-data'
  await files.write('/tmp/mine', 'x', { user })
  assert.equal((await files.getInfo('/tmp/mine')).owner, user)
  await assert.rejects(files.write('/etc/theirs', 'x', { user }), /403/)
  await assert.rejects(files.list('/root', { user }), /permission/)
})
