//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// cloudPlugin installs the chart in a cloud's place, on a node that the cloud has yet to initialise.
func cloudPlugin(c cluster) {
	const node, taint, pods = "node/" + NodeID, "ebs.csi.aws.com/agent-not-ready", "-n kube-system pods -l app.kubernetes.io/instance=cloud"
	const taints, zone = "{.spec.taints[*].key}", `{.metadata.labels.topology\.ebs\.csi\.aws\.com/zone}`
	before := c.kube.Get(node, taints)
	c.kube.Do("taint", "node", NodeID, taint+":NoSchedule")
	c.kube.Do("patch", node, "-p", `{"spec": {"providerID": "aws:///z1/i-0abc"}}`)
	Run(c, "helm", "install", "cloud", Root()+"/deploy/chart", "-n", "kube-system",
		"--set", "mode=node,driverName=ebs.csi.aws.com,stateDir=/var/lib/mountgate-cloud,metricsPort=9810")
	c.until("a registration with no zone to fail", func() error {
		logs, _ := c.kube.Try("logs", "-n", "kube-system", "daemonset/cloud")
		return Expect(strings.Contains(logs, "has no zone yet"), true)
	})
	Contains(c, c.kube.Get(node, taints), taint)

	c.kube.Do("label", node, "topology.kubernetes.io/zone=z1")
	c.kube.UntilIs(node, zone, "z1")
	c.kube.UntilIs(node, taints, before)
	plugin := c.asPlugin("cloud", c.kube.Get(pods, "{.items[0].metadata.name}"))
	for _, patch := range []string{`{"spec": {"taints": null}}`, `{"spec": {"unschedulable": true}}`, `{"metadata": {"labels": {"a": "b"}}}`} {
		Contains(c, fmt.Sprint(plugin.Core.Patch(types.MergePatchType).Resource("nodes").Name(NodeID).Body([]byte(patch)).Do(c.Context()).Error()), "only its own taint")
	}
	Run(c, "helm", "uninstall", "cloud", "-n", "kube-system")
}
