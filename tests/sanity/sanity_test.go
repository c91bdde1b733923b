// Package sanity runs csi-sanity against the real binary, on real loop devices and mounts.
package sanity

import (
	"fmt"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"

	"github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m.Run) }

const minSpecs = 57

// notAdvertised matches the only reasons for which a spec may be skipped.
var notAdvertised = regexp.MustCompile(`(?i)snapshot|cloning|modify|ControllerExpand|Controller(Get|List)VolumeHealth|GroupController|readonly field|attachlimit`)

func TestSanity(t *testing.T) {
	var nodes []*testbed.Node
	for _, fs := range testbed.Filesystems {
		node := testbed.StartNode(t)
		nodes = append(nodes, node)
		config := sanity.NewTestConfig()
		config.Address = "unix://" + node.Socket
		config.StagingPath, config.TargetPath = filepath.Join(node.Dir, "staging"), filepath.Join(node.Dir, "target")
		config.TestVolumeParameters = map[string]string{"fsType": fs}
		config.TestVolumeSize, config.TestVolumeExpandSize = testbed.DiskSize, 2*testbed.DiskSize
		if fs == "ext4" {
			// Growing a mounted ext4 needs CAP_SYS_RESOURCE, which sandboxes drop. make vmtest grows one.
			fmt.Println("csi-sanity on ext4: its expansion asks for the size that the volume has, and grows nothing")
			config.TestVolumeExpandSize = config.TestVolumeSize
		}
		ginkgo.Describe(fs, func() { t.Cleanup(sanity.GinkgoTest(&config).Finalize) })
	}
	ginkgo.ReportAfterSuite("count", func(report ginkgo.Report) {
		passed := map[string]int{}
		for _, spec := range report.SpecReports.WithLeafNodeType(types.NodeTypeIt) {
			if spec.State == types.SpecStatePassed {
				passed[spec.ContainerHierarchyTexts[0]]++
			} else if spec.State == types.SpecStateSkipped && !notAdvertised.MatchString(spec.Failure.Message) {
				t.Errorf("%s was skipped: %s", spec.FullText(), spec.Failure.Message)
			}
		}
		for _, fs := range testbed.Filesystems {
			fmt.Printf("csi-sanity on %s: %d specs passed\n", fs, passed[fs])
			if passed[fs] < minSpecs {
				t.Errorf("%d specs passed on %s, want at least %d", passed[fs], fs, minSpecs)
			}
		}
	})
	gomega.RegisterFailHandler(ginkgo.Fail)
	ginkgo.RunSpecs(t, "csi-sanity")
	for _, node := range nodes {
		testbed.Equal(t, "mounts left", len(testbed.MountsUnder(node.Dir)), 0)
		testbed.Equal(t, "loop devices left", len(testbed.LoopsOf(node.Dir)), 0)
	}
}
