package testbed

import "os"

// What an operator does with etcd's own tools.

// Snapshot saves one with etcdctl, and returns its path.
func (c EtcdClient) Snapshot(t T) string {
	t.Helper()
	file := Dir(t) + "/snapshot.db"
	c.Etcdctl(t, "snapshot", "save", file)
	return file
}

// RestoreByHand replaces the stopped member in dataDir with one of a new cluster. The flags are etcdutl's.
func RestoreByHand(t T, snapshot, dataDir string, flags ...string) {
	t.Helper()
	built := Dir(t) + "/built"
	Run(t, "etcdutl", append([]string{"snapshot", "restore", snapshot, "--data-dir", built, "--initial-cluster-token", "by-hand"}, flags...)...)
	Must(t, os.RemoveAll(dataDir+"/member"))
	Run(t, "cp", "-a", "--sparse=always", built+"/member", dataDir)
}
