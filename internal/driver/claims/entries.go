package claims

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/mountgate/mountgate/internal/record"
)

// Each entry is a ConfigMap in the driver's namespace. The chart's admission policy lets only its own node change it.

const (
	namespaceLabel = "mountgate.io/namespace-uid"
	nodeAnnotation = "mountgate.io/node"
	entryKey       = "member.json"
)

func (a *API) configMaps(request *rest.Request) *rest.Request {
	return request.Namespace(a.namespace).Resource("configmaps")
}

// entriesOf returns those of the claim's namespace, by the name of their ConfigMap.
func (a *API) entriesOf(ctx context.Context, claim record.Claim) (map[string]Entry, error) {
	var list corev1.ConfigMapList
	err := a.configMaps(a.client.Core.Get()).Param("labelSelector", namespaceLabel+"="+claim.NamespaceUID).Do(ctx).Into(&list)
	entries := map[string]Entry{}
	for _, item := range list.Items {
		e := Entry{made: item.CreationTimestamp.Time}
		if err := json.Unmarshal([]byte(item.Data[entryKey]), &e); err != nil {
			return nil, fmt.Errorf("ConfigMap %s/%s is damaged (%w); delete it", a.namespace, item.Name, err)
		}
		entries[item.Name] = e
	}
	return entries, err
}

// HistoryOf asks what has become of the claims that had this one's name, and of their peers.
func (a *API) HistoryOf(ctx context.Context, claim record.Claim) (History, error) {
	ctx, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	entries, err := a.entriesOf(ctx, claim)
	if err != nil || len(entries) == 0 {
		return History{}, err
	}
	var list corev1.PersistentVolumeClaimList
	err = a.client.Core.Get().Namespace(claim.Namespace).Resource("persistentvolumeclaims").Do(ctx).Into(&list)
	existing := map[string]string{}
	for _, item := range list.Items {
		if item.DeletionTimestamp == nil {
			existing[item.Name] = string(item.UID)
		}
	}
	return decide(claim, slices.Collect(maps.Values(entries)), existing), err
}

func (a *API) nameOf(claim record.Claim) string {
	return fmt.Sprintf("mountgate-member-%.10x", sha256.Sum256([]byte(claim.UID+" "+a.node)))
}

// Save writes this node's entry for a claim, and deletes those that it has written for earlier claims of the name.
func (a *API) Save(ctx context.Context, e Entry) error {
	ctx, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	text, _ := json.Marshal(e)
	configMap := &corev1.ConfigMap{Data: map[string]string{entryKey: string(text)}, ObjectMeta: metav1.ObjectMeta{
		Name: a.nameOf(e.Claim), Labels: map[string]string{namespaceLabel: e.Claim.NamespaceUID}, Annotations: map[string]string{nodeAnnotation: a.node},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: e.Claim.Namespace, UID: types.UID(e.Claim.NamespaceUID)}},
	}}
	if err := a.configMaps(a.client.Core.Put()).Name(configMap.Name).Body(configMap).Do(ctx).Error(); !apierrors.IsNotFound(err) {
		return err
	} else if err := a.configMaps(a.client.Core.Post()).Body(configMap).Do(ctx).Error(); err != nil {
		return err
	}
	entries, err := a.entriesOf(ctx, e.Claim)
	for name, old := range entries {
		if old.Claim.Name == e.Claim.Name && name != configMap.Name && name == a.nameOf(old.Claim) {
			err = errors.Join(err, a.configMaps(a.client.Core.Delete()).Name(name).Do(ctx).Error())
		}
	}
	return err
}
