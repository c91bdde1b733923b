// Package attacher serves the VolumeAttachments of one node. The standard
// attacher has no per-node mode, and only the node can say that its disk is there.
//
// It adds no finalizer, which a dead node could never remove.
package attacher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/kube"
)

// Attacher answers the attachments that name its driver and node.
type Attacher struct {
	Client       *kube.Client
	Driver, Node string
	// Attach returns the publish context of a volume.
	Attach func(ctx context.Context, id string, attributes map[string]string) (map[string]string, error)
	// Detach undoes an attachment, given the publish context that it had.
	Detach func(ctx context.Context, publishContext map[string]string) error
}

const (
	resource               = "volumeattachments"
	firstRetry, lastRetry  = 500 * time.Millisecond, 30 * time.Second
	workers, attemptWithin = 4, 30 * time.Second
)

// Run works until ctx ends. While the API server is down, it waits.
func (a *Attacher) Run(ctx context.Context) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry))
	defer queue.ShutDown()
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		// The API server cannot select attachments by node.
		ListerWatcher: cache.NewListWatchFromClient(a.Client.Storage, resource, "", fields.Everything()),
		ObjectType:    &storagev1.VolumeAttachment{},
		Transform:     a.trim,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(object any) {
				if va := a.pending(object); va != nil {
					queue.Add(va.Name)
				}
			},
			UpdateFunc: func(oldObject, object any) {
				// Our own report of an error must not cut the backoff short.
				if old, va := a.pending(oldObject), a.pending(object); va != nil && (old == nil || old.UID != va.UID) {
					queue.Add(va.Name)
				}
			},
			DeleteFunc: func(object any) { go a.detach(ctx, object) },
		},
	})
	for range workers {
		go a.work(ctx, queue, store)
	}
	informer.RunWithContext(ctx)
}

// ours returns the attachment if it names this driver and node.
func (a *Attacher) ours(object any) *storagev1.VolumeAttachment {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	if va, ok := object.(*storagev1.VolumeAttachment); ok && va.Spec.Attacher == a.Driver && va.Spec.NodeName == a.Node {
		return va
	}
	return nil
}

func (a *Attacher) pending(object any) *storagev1.VolumeAttachment {
	if va := a.ours(object); va != nil && !va.Status.Attached && va.DeletionTimestamp == nil {
		return va
	}
	return nil
}

// trim keeps only the name of the other attachments of a large cluster.
func (a *Attacher) trim(object any) (any, error) {
	if va, ok := object.(*storagev1.VolumeAttachment); ok && a.ours(va) == nil {
		return &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: va.Name, ResourceVersion: va.ResourceVersion}}, nil
	}
	return object, nil
}

func (a *Attacher) work(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string], store cache.Store) {
	for {
		name, stopped := queue.Get()
		if stopped {
			return
		}
		object, _, err := store.GetByKey(name)
		if va := a.pending(object); va != nil {
			err = a.serve(ctx, va)
		}
		if err != nil {
			klog.ErrorS(err, "Cannot attach", "attachment", name, "retries", queue.NumRequeues(name))
			queue.AddRateLimited(name)
		} else {
			queue.Forget(name)
		}
		queue.Done(name)
	}
}

// statusPatch names the UID, so that it cannot land on a successor of the same name.
type statusPatch struct {
	Metadata struct {
		UID types.UID `json:"uid"`
	} `json:"metadata"`
	Status struct {
		Attached bool                   `json:"attached"`
		Metadata map[string]string      `json:"attachmentMetadata"`
		Error    *storagev1.VolumeError `json:"attachError"`
	} `json:"status"`
}

func (a *Attacher) serve(ctx context.Context, va *storagev1.VolumeAttachment) error {
	ctx, stop := context.WithTimeout(ctx, attemptWithin)
	defer stop()
	var patch statusPatch
	patch.Metadata.UID = va.UID
	source, failure := a.source(ctx, va)
	if failure == nil {
		patch.Status.Metadata, failure = a.Attach(ctx, source.VolumeHandle, source.VolumeAttributes)
	}
	if patch.Status.Attached = failure == nil; failure != nil {
		patch.Status.Error = &storagev1.VolumeError{Time: metav1.Now(), Message: fmt.Sprintf("%.900s", failure)}
	}
	body, err := json.Marshal(patch)
	if err == nil {
		err = a.Client.Storage.Patch(types.MergePatchType).Resource(resource).Name(va.Name).SubResource("status").Body(body).Do(ctx).Error()
	}
	return errors.Join(failure, err)
}

func (a *Attacher) source(ctx context.Context, va *storagev1.VolumeAttachment) (*corev1.CSIPersistentVolumeSource, error) {
	var pv corev1.PersistentVolume
	if name := va.Spec.Source.PersistentVolumeName; name != nil {
		if err := a.Client.Core.Get().Resource("persistentvolumes").Name(*name).Do(ctx).Into(&pv); err != nil {
			return nil, err
		}
	}
	if pv.Spec.CSI == nil {
		return nil, errors.New("the attachment names no CSI PersistentVolume")
	}
	return pv.Spec.CSI, nil
}

// detach is tried once. If it is missed, an idle loop device stays until the volume is deleted.
func (a *Attacher) detach(ctx context.Context, object any) {
	if va := a.ours(object); va != nil {
		if err := a.Detach(ctx, va.Status.AttachmentMetadata); err != nil {
			klog.ErrorS(err, "Cannot detach", "attachment", va.Name)
		}
	}
}
