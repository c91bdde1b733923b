package driver

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mountgate/mountgate/internal/driver/pool"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// toStatus is the one place where errors get their codes.
//
// After UNAVAILABLE, ABORTED, DEADLINE_EXCEEDED, CANCELLED and
// RESOURCE_EXHAUSTED kubelet cleans up with unpublish and unstage. After any
// other code it assumes that nothing was done, which would leak a sealed
// directory or wedge the pod. So whatever is not listed is UNAVAILABLE.
func toStatus(method string, err error) error {
	if _, coded := err.(interface{ GRPCStatus() *status.Status }); err == nil || coded {
		return err
	}
	return status.Error(codeOf(method, err), err.Error())
}

func codeOf(method string, err error) codes.Code {
	if r, ok := errors.AsType[*mounter.Refusal](err); ok {
		return refusalCode(method, r.Reason)
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return codes.DeadlineExceeded
	case errors.Is(err, context.Canceled):
		return codes.Canceled
	case errors.Is(err, mounter.ErrInvalid):
		return codes.InvalidArgument
	case errors.Is(err, pool.ErrNotFound), errors.Is(err, mounter.ErrNotMounted), errors.Is(err, mounter.ErrUnknownVolume):
		return codes.NotFound
	case errors.Is(err, pool.ErrExists):
		return codes.AlreadyExists
	case errors.Is(err, pool.ErrNoSpace) && method == "CreateVolume":
		return codes.ResourceExhausted
	// kubelet stops retrying an expansion only on OUT_OF_RANGE.
	case errors.Is(err, pool.ErrNoSpace), errors.Is(err, pool.ErrOutOfRange), errors.Is(err, mounter.ErrDiskTooSmall):
		return codes.OutOfRange
	// After any other code for an expansion, kubelet starts no pod on the volume.
	case errors.Is(err, blockdev.ErrInUse), errors.Is(err, mounter.ErrCannotGrow):
		return codes.FailedPrecondition
	}
	return codes.Unavailable
}

func refusalCode(method string, reason mounter.Reason) codes.Code {
	switch {
	case reason == mounter.InProgress:
		return codes.Aborted
	case reason == mounter.OptionsDiffer:
		return codes.AlreadyExists
	case reason == mounter.NotStaged, reason == mounter.AlreadyPublished, reason == mounter.InUse && method != "NodePublishVolume":
		return codes.FailedPrecondition
	case reason == mounter.NotBlockDevice && method == "NodeStageVolume":
		return codes.InvalidArgument
	}
	return codes.Unavailable
}

// keepCleanup keeps bad input from being final for a target that has lost its
// mount, as when a running pod's PV gets a wrong mount option.
func keepCleanup(target string, err error) error {
	if errors.Is(err, mounter.ErrInvalid) {
		if at, _ := kmount.Look(target); at.Sealed {
			return status.Error(codes.Unavailable, err.Error())
		}
	}
	return err
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w %w", mounter.ErrInvalid, fmt.Errorf(format, args...))
}

func missing(field string) error { return invalidf("request: %s is missing", field) }
