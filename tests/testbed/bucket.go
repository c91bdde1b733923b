package testbed

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"

	"filippo.io/age"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The login of every Bucket's server.
const (
	AccessKey = "testkey"
	SecretKey = "testsecret"
)

// Bucket is one of a real S3 server, with a key of age to go with it. A proxy before the server can make it misbehave.
type Bucket struct {
	T T
	// URL has a prefix, and Dir is where the server keeps the files below that.
	URL, Endpoint, Dir  string
	Credentials         string
	Identity, Recipient string
	Client              *minio.Client

	fault atomic.Value
}

// BucketFault is how a server misbehaves.
type BucketFault string

// The faults.
const (
	Serving BucketFault = ""
	Away    BucketFault = "away"
	Full    BucketFault = "full"
	// Silent takes each request, and never answers.
	Silent BucketFault = "silent"
	// Overwrites never says that a file exists, and AllExists says so of each.
	Overwrites BucketFault = "overwrites"
	AllExists  BucketFault = "all-exists"
	// Forgets says that it has taken each file, and has not.
	Forgets BucketFault = "forgets"
)

// BucketName is that of each.
const BucketName = "backups"

// NewKey returns the file of a private key, and the public one.
func NewKey(t T) (identity, recipient string) {
	key, err := age.GenerateX25519Identity()
	Must(t, err)
	identity = Dir(t) + "/key.txt"
	Write(t, identity, fmt.Sprintf("# public key: %s\n%s\n", key.Recipient(), key))
	return identity, key.Recipient().String()
}

// NewBucket starts a server on 127.0.0.1.
func NewBucket(t T) *Bucket { return NewBucketAt(t, "127.0.0.1", false) }

// NewBucketAt starts one on an address of this namespace. With locked, Object Lock keeps every file for a day.
func NewBucketAt(t T, address string, locked bool) *Bucket {
	dir, server := Dir(t), fmt.Sprint("127.0.0.1:", Port())
	b := &Bucket{T: t, URL: "s3://" + BucketName + "/etcd", Endpoint: fmt.Sprint("http://", address, ":", Port()), Dir: dir + "/data/" + BucketName + "/etcd", Credentials: dir + "/credentials"}
	b.Identity, b.Recipient = NewKey(t)
	Write(t, b.Credentials, "[default]\naws_access_key_id = "+AccessKey+"\naws_secret_access_key = "+SecretKey+"\n")
	Run(t, "mkdir", dir+"/data", dir+"/versions")
	Start(t, exec.Command("versitygw", "--quiet", "--port", server, "--access", AccessKey, "--secret", SecretKey, "posix", "--versioning-dir", dir+"/versions", dir+"/data"))
	var err error
	b.Client, err = minio.New(server, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: "us-east-1", MaxRetries: 1})
	Must(t, err)
	Eventually(t, "the S3 server", func() error {
		return b.Client.MakeBucket(context.Background(), BucketName, minio.MakeBucketOptions{ObjectLocking: locked})
	})
	if locked {
		Must(t, b.Client.SetObjectLockConfig(context.Background(), BucketName, new(minio.Compliance), new(uint(1)), new(minio.Days)))
	}
	listener, err := net.Listen("tcp", strings.TrimPrefix(b.Endpoint, "http://"))
	Must(t, err)
	b.Set(Serving)
	front := &http.Server{Handler: b.proxy(server)}
	go func() { _ = front.Serve(listener) }()
	t.Cleanup(func() { _ = front.Close() })
	return b
}

func (b *Bucket) proxy(server string) http.HandlerFunc {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy.ModifyResponse = func(r *http.Response) error {
		if r.StatusCode == http.StatusPreconditionFailed && b.fault.Load() == Overwrites {
			r.StatusCode = http.StatusOK
		}
		return nil
	}
	return func(w http.ResponseWriter, r *http.Request) {
		switch fault, isPut := b.fault.Load(), r.Method == http.MethodPut; {
		case fault == Away:
			panic(http.ErrAbortHandler)
		case fault == Silent:
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		case fault == Full && isPut:
			http.Error(w, "<Error><Code>QuotaExceeded</Code><Message>no room</Message></Error>", http.StatusForbidden)
		case fault == AllExists && isPut:
			http.Error(w, "<Error><Code>PreconditionFailed</Code></Error>", http.StatusPreconditionFailed)
		case fault == Forgets && isPut:
			_, _ = io.Copy(io.Discard, r.Body)
		default:
			proxy.ServeHTTP(w, r)
		}
	}
}

// Set changes how the server behaves from now on.
func (b *Bucket) Set(fault BucketFault) { b.fault.Store(fault) }

// Remote is the value of a config's key remote.
func (b *Bucket) Remote() string {
	return fmt.Sprintf("{url: %s, endpoint: %s, credentialsFile: %s, recipients: [%s]}", b.URL, b.Endpoint, b.Credentials, b.Recipient)
}

// From is the flags with which any machine reads it.
func (b *Bucket) From() []string {
	return []string{"--from", b.URL, "--endpoint", b.Endpoint, "--credentials-file", b.Credentials, "--identity", b.Identity}
}

// FilesBelow returns the paths of the files whose names begin with a prefix, in the order of their names.
func FilesBelow(dir, prefix string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() && strings.HasPrefix(e.Name(), prefix) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}
