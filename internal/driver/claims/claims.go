// Package claims is what the CSI driver asks of the API server about a volume, and tells it: whose claim it is, whether it
// has had a filesystem or a member before, and the events of its pod. Nothing here is needed to start a member that has its data.
package claims

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mountgate/mountgate/internal/kube"
	"github.com/mountgate/mountgate/internal/record"
)

// API is one node's view of it.
type API struct {
	client *kube.Client
	// namespace is the driver's own.
	driver, node, namespace string
	limiters                sync.Map // of events, by claim
}

// New contacts nothing yet.
func New(client *kube.Client, driver, node, namespace string) *API {
	return &API{client: client, driver: driver, node: node, namespace: namespace}
}

// answerWithin is how long one question may take, with all its calls.
const answerWithin = 5 * time.Second

// FilesystemAnnotation on a PV is the UUID of the first filesystem that a node has mounted for it.
const FilesystemAnnotation = "mountgate.io/filesystem"

// Volume is a PersistentVolume.
type Volume struct {
	Name  string
	Claim record.Claim
	// HasFilesystem means that some node has mounted it.
	HasFilesystem bool
}

// Find goes by the volume's attachment to this node. The result is zero if it has none.
func (a *API) Find(ctx context.Context, id string) (Volume, error) {
	ctx, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	var attachment storagev1.VolumeAttachment
	name := fmt.Sprintf("csi-%x", sha256.Sum256([]byte(id+a.driver+a.node))) // as kubelet finds it
	err := a.client.Storage.Get().Resource("volumeattachments").Name(name).Do(ctx).Into(&attachment)
	if apierrors.IsNotFound(err) || err == nil && attachment.Spec.Source.PersistentVolumeName == nil {
		return Volume{}, nil
	} else if err != nil {
		return Volume{}, err
	}
	var pv corev1.PersistentVolume
	if err := a.client.Core.Get().Resource("persistentvolumes").Name(*attachment.Spec.Source.PersistentVolumeName).Do(ctx).Into(&pv); err != nil {
		return Volume{}, err
	}
	v := Volume{Name: pv.Name, HasFilesystem: pv.Annotations[FilesystemAnnotation] != ""}
	if ref := pv.Spec.ClaimRef; ref != nil {
		var namespace corev1.Namespace
		err = a.client.Core.Get().Resource("namespaces").Name(ref.Namespace).Do(ctx).Into(&namespace)
		v.Claim = record.Claim{Namespace: ref.Namespace, NamespaceUID: string(namespace.UID), Name: ref.Name, UID: string(ref.UID)}
	}
	return v, err
}

// RememberFilesystem keeps every other node from formatting a blank disk for the volume.
func (a *API) RememberFilesystem(ctx context.Context, v Volume, fsUUID uuid.UUID) error {
	ctx, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, FilesystemAnnotation, fsUUID)
	return a.client.Core.Patch(types.MergePatchType).Resource("persistentvolumes").Name(v.Name).Body(patch).Do(ctx).Error()
}
