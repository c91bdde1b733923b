// Package certs fetches a key pair from a Secret, for etcd's init container, and issues those of a StatefulSet.
package certs

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/kube"
	"github.com/mountgate/mountgate/internal/linux/durable"
)

// Request says which Secret to fetch, and where to put it.
type Request struct {
	CommonName string // also the files' name
	Dir        string
	Namespace  string
	Secret     string // derived from CommonName if empty
	Kubeconfig string
}

// apiTimeout is all that the API server gets when a valid pair is there already:
// after a full outage it waits for etcd, and etcd waits for us.
const apiTimeout = 5 * time.Second

type pair struct{ Cert, Key []byte }

func (p pair) check(now time.Time) error {
	parsed, err := tls.X509KeyPair(p.Cert, p.Key)
	if err != nil {
		return err
	}
	if leaf := parsed.Leaf; now.Before(leaf.NotBefore) || now.After(leaf.NotAfter) {
		return fmt.Errorf("the certificate is valid only from %s to %s", leaf.NotBefore.Format(time.RFC3339), leaf.NotAfter.Format(time.RFC3339))
	}
	return nil
}

func (r *Request) complete() error {
	if r.CommonName == "" || r.Dir == "" {
		return errors.New("give --commonname and --assetsdir")
	}
	if strings.ContainsAny(r.CommonName, "/\x00") || len(r.CommonName) > 220 {
		return fmt.Errorf("invalid --commonname %q: it names the files, so it takes up to 220 bytes and no slash", r.CommonName)
	}
	if r.Secret == "" {
		rest, prefixed := strings.CutPrefix(r.CommonName, "system:etcd-")
		kind, host, complete := strings.Cut(rest, ":")
		if !prefixed || !complete {
			return fmt.Errorf("--commonname %q is not of the form system:etcd-peer:HOST, so name the Secret with --secret", r.CommonName)
		}
		r.Secret = kind + "-" + strings.ToLower(host)
	}
	if problems := append(validation.IsDNS1123Subdomain(r.Secret), validation.IsDNS1123Label(r.Namespace)...); len(problems) > 0 {
		return fmt.Errorf("invalid Secret %s/%s: %s", r.Namespace, r.Secret, problems[0])
	}
	return nil
}

func (r Request) file(extension string) string { return filepath.Join(r.Dir, r.CommonName+extension) }

// Fetch returns once the directory holds a valid pair.
func Fetch(ctx context.Context, r Request) error {
	if err := r.complete(); err != nil {
		return err
	}
	if err := r.finishInstall(); err != nil {
		klog.ErrorS(err, "Cannot finish an interrupted write")
	}
	var present pair
	present.Cert, _ = os.ReadFile(r.file(".crt"))
	present.Key, _ = os.ReadFile(r.file(".key"))
	if present.check(time.Now()) == nil {
		ctx, stop := context.WithTimeout(ctx, apiTimeout)
		defer stop()
		if err := r.refresh(ctx); err != nil {
			klog.InfoS("Keeping the valid pair that is there", "because", err)
		}
		return nil
	}
	if _, err := kube.Config(r.Kubeconfig); err != nil {
		return fmt.Errorf("%w; a static pod has no service account, so give --kubeconfig", err)
	}
	backoff := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.1, Steps: 10, Cap: 10 * time.Second}
	var last error
	err := backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		ctx, stop := context.WithTimeout(ctx, 30*time.Second)
		defer stop()
		if last = r.refresh(ctx); last != nil {
			klog.InfoS("Waiting for the Secret", "secret", r.Namespace+"/"+r.Secret, "because", last)
		}
		return last == nil, nil
	})
	return errors.Join(err, last)
}

func (r Request) refresh(ctx context.Context) error {
	config, err := kube.Config(r.Kubeconfig)
	if err != nil {
		return err
	}
	client, err := kube.New(config)
	if err != nil {
		return err
	}
	var secret corev1.Secret
	if err := client.Core.Get().Namespace(r.Namespace).Resource("secrets").Name(r.Secret).Do(ctx).Into(&secret); err != nil {
		return err
	}
	p := pair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}
	if err := p.check(time.Now()); err != nil {
		return fmt.Errorf("its tls.crt and tls.key cannot be used: %w", err)
	}
	// Two files cannot be replaced in one step, so the pair is first saved as one.
	journal, _ := json.Marshal(p)
	if err := errors.Join(durable.MkdirAll(r.Dir, 0o755), durable.WriteFile(r.file(".pending"), r.Dir, journal, 0o600)); err != nil {
		return err
	}
	return r.finishInstall()
}

func (r Request) finishInstall() error {
	journal, err := os.ReadFile(r.file(".pending"))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	var p pair
	if err := errors.Join(err, json.Unmarshal(journal, &p)); err != nil {
		return err
	}
	if err := durable.WriteFile(r.file(".key"), r.Dir, p.Key, 0o600); err != nil {
		return err
	}
	if err := durable.WriteFile(r.file(".crt"), r.Dir, p.Cert, 0o644); err != nil {
		return err
	}
	return durable.Remove(r.file(".pending"))
}
