package history

import (
	"fmt"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/mountgate/mountgate/internal/history/undelete"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func (n node) undelete(flags ...string) undelete.Result {
	n.T.Helper()
	type report struct{ Result undelete.Result }
	return must[report](n.T)(decoded[report](with(n.own(), append([]string{"undelete", "etcd-main", "--yes"}, flags...)...)...)).Result
}

func TestUndeleteWritesOnlyKeysThatAreAbsent(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	client := clientOf(t, n.URL)
	granted := must[*clientv3.LeaseGrantResponse](t)(client.Grant(t.Context(), 600))
	must[*clientv3.PutResponse](t)(client.Put(t.Context(), "app/lock", "held", clientv3.WithLease(granted.ID)))
	for _, key := range []string{"app/a", "app/b", "app/\x1b[2J", "apple"} {
		Must(t, n.Put(key, "old"))
	}
	early := n.revision()
	n.Backup()
	Must(t, n.Put("app/a", "last"))
	must[*clientv3.LeaseRevokeResponse](t)(client.Revoke(t.Context(), granted.ID))
	n.Etcdctl(t, "del", "--prefix", "app")
	Must(t, n.Put("app/b", "made again"))

	n.Fails("undelete etcd-main --prefix app/", "--yes")
	n.Fails("undelete etcd-main --prefix= --yes", "is empty")
	n.Fails("undelete etcd-main --prefix none/ --yes", "Nothing was changed")
	n.Fails(fmt.Sprint("undelete etcd-main --prefix app/ --yes --since ", n.revision()), "Nothing was changed")
	plan := n.Do("undelete", "etcd-main", "--prefix", "app/", "--dry-run")
	Contains(t, plan, "2 keys", "leases have ended: 1 key")
	Lacks(t, plan, "\x1b")
	n.Expect(t, "app/a", "")

	Equal(t, "the keys put back", len(n.undelete("--prefix", "app/").PutBack), 2)
	for key, want := range map[string]string{"app/a": "last", "app/b": "made again", "app/\x1b[2J": "old", "app/lock": "", "apple": ""} {
		n.Expect(t, key, want)
	}
	n.Etcdctl(t, "del", "app/a")
	asking, answer := Ask(t, n.Command("undelete", "etcd-main", "--prefix", "app", "--at", fmt.Sprint(early)))
	Contains(t, asking.Log(), "2 keys")
	Must(t, n.Put("apple", "made after the plan"))
	answer("y")
	Equal(t, "the exit code", asking.Wait(), 0)
	Contains(t, asking.Log(), "Put 1 key back", "apple had been created again")
	for key, want := range map[string]string{"app/a": "old", "app/b": "made again", "apple": "made after the plan"} {
		n.Expect(t, key, want)
	}
}

func TestUndeleteOfANamespace(t *testing.T) {
	t.Parallel()
	n := lone(t, nil)
	object := func(uid, more string) string { return fmt.Sprintf(`{"metadata":{"uid":%q%s}}`, uid, more) }
	ownedBy := func(uid string) string { return fmt.Sprintf(`,"ownerReferences":[{"uid":%q,"controller":true}]`, uid) }
	const going, namespace = `,"deletionTimestamp":"2030-01-02T03:04:05Z"`, "/registry/namespaces/shop"
	objects := map[string]string{
		namespace:                                object("n", ""),
		"/registry/deployments/shop/web":         object("d", ""),
		"/registry/replicasets/shop/web-1":       object("r", ownedBy("d")),
		"/registry/pods/shop/web-1-x":            object("p", ownedBy("r")),
		"/registry/pods/shop/alone":              object("a", ""),
		"/registry/events/shop/e":                object("e", ""),
		"/registry/secrets/shop/tls":             "k8s:enc:aescbc:v1:key1:...",
		"/registry/example.com/widgets/shop/one": object("w", ""),
		"/registry/configmaps/shop/gone-before":  object("c", ""),
		"/registry/configmaps/shopping/other":    object("o", ""),
	}
	for key, value := range objects {
		Must(t, n.Put(key, value))
	}
	n.Etcdctl(t, "del", "--prefix", "/registry/configmaps/")
	Must(t, n.Put(namespace, object("n", going)))
	Must(t, n.Put("/registry/deployments/shop/web", object("d", `,"labels":{"changed":"meanwhile"}`)))
	Must(t, n.Put("/registry/example.com/widgets/shop/one", object("w", going)))
	for key := range objects {
		if key != namespace {
			n.Etcdctl(t, "del", key)
		}
	}
	n.Fails("undelete etcd-main --namespace shop --yes", "still being deleted")
	n.Etcdctl(t, "del", namespace)
	n.Fails("undelete etcd-main --prefix /registry/secrets/shop/ --yes", "--namespace shop")
	Contains(t, n.Do("history", "changes", "--namespace", "shop"), "deleted  shop       example.com/widgets")

	Contains(t, n.Do("undelete", "etcd-main", "--namespace", "shop", "--dry-run"), "before the namespace was: 1 key")
	Contains(t, n.Do("undelete", "etcd-main", "--namespace", "shop", "--dry-run", "--since", "1h ago"), "7 keys", "gone-before   deleted at")
	back := n.undelete("--namespace", "shop").PutBack
	Equal(t, "what is put back, in order", strings.ReplaceAll(strings.Join(back, " "), "/registry/", ""),
		"namespaces/shop secrets/shop/tls deployments/shop/web replicasets/shop/web-1 example.com/widgets/shop/one pods/shop/alone")
	for _, key := range back {
		n.Expect(t, key, objects[key])
	}
}
