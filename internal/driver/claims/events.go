package claims

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/words"
)

// client-go's event recorder does not serve: it would link, and keep resident, the OpenAPI libraries.

// A pod chooses what its events say, so each claim gets a burst of them, and then one every five seconds.
const eventBurst, eventsPerSecond = 20, 0.2

var validReason = regexp.MustCompile(`^[A-Z][A-Za-z]{0,63}$`)

// Tell puts an event on a volume's pod or, if that is not known, on its claim. It does not wait, and does nothing if a is nil.
func (a *API) Tell(pod record.Pod, e channel.Event) {
	if a == nil || pod.Claim.Name == "" || !validReason.MatchString(e.Reason) {
		return
	}
	limiter, _ := a.limiters.LoadOrStore(pod.Claim.Namespace+"/"+pod.Claim.Name, flowcontrol.NewTokenBucketPassiveRateLimiter(eventsPerSecond, eventBurst))
	if !limiter.(flowcontrol.PassiveRateLimiter).TryAccept() {
		return
	}
	object := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Claim.Namespace, Name: pod.Name, UID: types.UID(pod.UID)}
	if pod.Name == "" {
		object.Kind, object.Name, object.UID = "PersistentVolumeClaim", pod.Claim.Name, types.UID(pod.Claim.UID)
	}
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%.200s.%x", object.Name, time.Now().UnixNano())}, InvolvedObject: object,
		Type: corev1.EventTypeNormal, Reason: e.Reason, Message: fmt.Sprintf("%.1000s", words.Plain(e.Message)),
		Source: corev1.EventSource{Component: a.driver, Host: a.node}, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	}
	if e.Warning {
		event.Type = corev1.EventTypeWarning
	}
	go a.send(event)
}

// send outwaits a short outage, which may have the same cause as the event.
func (a *API) send(event *corev1.Event) {
	ctx := context.Background()
	unanswered := func(err error) bool { return !errors.As(err, new(*apierrors.StatusError)) }
	err := retry.While(ctx, 10*time.Second, 5*time.Minute, unanswered, func() error {
		return a.client.Core.Post().Namespace(event.InvolvedObject.Namespace).Resource("events").Timeout(answerWithin).Body(event).Do(ctx).Error()
	})
	if err != nil {
		klog.ErrorS(err, "Cannot record an event", "reason", event.Reason, "object", event.InvolvedObject.Name)
	}
}
