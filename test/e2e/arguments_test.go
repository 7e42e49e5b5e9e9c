package e2e

import "testing"

func TestAPodsOwnNamesAndSecretArguments(t *testing.T) {
	z := start(t)
	const value = `it's "$(B)" $HOME`
	z.PutSecret("a", []byte(value))
	z.PutSecret("b", []byte("second"))
	container := func(expand string) string {
		return `{"name": "c", "image": "busybox:lab", "expand_secrets": ` + expand + `,
			"env": {"A": {"secret": "a"}, "B": {"secret": "b"}, "PLAIN": "text"},
			"command": ["sh", "-c", "echo \"$@\"; trap exit TERM; sleep 1000 & wait", "sh", "-p$(A)", "$(PLAIN)"],
			"readiness": {"exec": {"command": ["sh", "-c", "[ \"$1\" = second ] || ! ` + expand + `", "sh", "$(B)"]}}}`
	}
	unit := serve(z, "on", workload("on", container("true"), `"hostnames": ["my_db", "db.example.com"]`))[0]
	equal(t, "the arguments", z.WaitLog("on", unit.Key, "", "\n"), "-p"+value+" $(PLAIN)\n")
	equal(t, "the arguments of zero exec", z.Exec("on", unit.Key, "", "echo", "$(B)").Stdout, "$(B)\n")
	equal(t, "the host name and its address", output(t, z, "on", unit, "echo $(hostname) $(hostname -i)"), "my_db "+unit.Address.String())
	contains(t, output(t, z, "on", unit, "cat /etc/hosts"), unit.Address.String()+"\tmy_db db.example.com ")

	unit = serve(z, "off", workload("off", container("false")))[0]
	equal(t, "the arguments without the field", z.WaitLog("off", unit.Key, "", "\n"), "-p$(A) $(PLAIN)\n")
}
