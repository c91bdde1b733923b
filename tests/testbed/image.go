package testbed

import (
	"path/filepath"
	"runtime"
	"strings"
)

// The images that the shipped files name, and the one that holds a pod open.
const (
	EtcdImage  = "gcr.io/etcd-development/etcd:v3.6.17"
	PauseImage = "localhost/pause:1"
)

// Image builds an archive of one program, for ctr to import. PROGRAM=NAME renames it.
func Image(t T, name, program string) (archive string) {
	t.Helper()
	archive = Dir(t) + "/image.tar"
	Run(t, Root()+"/deploy/image/assemble.sh", archive, name, program)
	return archive
}

// ChartImages returns an archive of each image that the chart and the example use.
func ChartImages(t T) []string {
	t.Helper()
	archives := []string{Root() + "/dist/image.tar", Image(t, EtcdImage, "etcd")}
	for image, program := range map[string]string{"csi-provisioner": "csi-provisioner", "csi-resizer": "csi-resizer", "csi-node-driver-registrar": "csi-registrar"} {
		for word := range strings.FieldsSeq(Read(t, Root()+"/deploy/manifests/mountgate.yaml")) {
			if strings.Contains(word, "/"+image+":") {
				archives = append(archives, Image(t, word, program))
			}
		}
	}
	return archives
}

// DebIn returns the package that make dist has built in a checkout.
func DebIn(t T, checkout string) string {
	t.Helper()
	debs, _ := filepath.Glob(checkout + "/dist/mountgate_*_" + runtime.GOARCH + ".deb")
	Equal(t, "packages in "+checkout+"/dist", len(debs), 1)
	return debs[0]
}
