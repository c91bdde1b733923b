// Package store keeps files that are written once, in a directory or an S3 bucket. It knows nothing of what they hold.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// Store is a place for files. A name has slashes between its folders. Several goroutines may use one.
type Store interface {
	// List returns what lies directly in a folder, or with "" at the top. A store that does not exist is an error.
	List(ctx context.Context, folder string) ([]Entry, error)
	// Open fails with fs.ErrNotExist if there is no such file.
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// Put stores all that write gives, durably, or nothing. It fails with fs.ErrExist if it finds the name taken,
	// but some servers never do. So no name may be used for two contents.
	Put(ctx context.Context, name string, write func(io.Writer) error) error
	// Delete takes a file that is gone already for deleted.
	Delete(ctx context.Context, name string) error
	// String is its address.
	String() string
}

// ServerError is a request that has failed. It says nothing of what a file holds.
type ServerError struct{ error }

// Entry is a file or a folder, under its whole name.
type Entry struct {
	Name     string
	IsFolder bool
	Size     int64
	Modified time.Time
}

// MaxEntries is the most that a folder may have. At two files a second, it is five days in which none could be merged.
const MaxEntries = 1_000_000

var errTooMany = fmt.Errorf("it has more than %d files in one folder; move some away", MaxEntries)

// Address says where a store is. All but URL are for a bucket, and may be "".
type Address struct {
	// URL is s3://BUCKET/PREFIX, or a directory's absolute path.
	URL             string `json:"url"`
	Endpoint        string `json:"endpoint,omitempty"`
	Region          string `json:"region,omitempty"`
	CredentialsFile string `json:"credentialsFile,omitempty"`
}

const scheme = "s3://"

// IsBucket reports whether the URL is meant as one.
func (a Address) IsBucket() bool { return strings.HasPrefix(strings.ToLower(a.URL), scheme) }

func (a Address) bucket() (name, prefix string) {
	name, prefix, _ = strings.Cut(a.URL[len(scheme):], "/")
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	return name, prefix
}

// String is the URL in one spelling.
func (a Address) String() string {
	if !a.IsBucket() {
		return filepath.Clean(a.URL)
	}
	name, prefix := a.bucket()
	return strings.TrimSuffix(scheme+name+"/"+prefix, "/")
}

// Check reaches nothing.
func (a Address) Check() error {
	if !a.IsBucket() {
		if !filepath.IsAbs(a.URL) {
			// It is not repeated, because it may have a password.
			return errors.New("a store is s3://BUCKET/PREFIX, or a directory's absolute path. A server other than Amazon's is named as the endpoint")
		} else if a != (Address{URL: a.URL}) {
			return errors.New("a directory takes no endpoint, region or credentials")
		}
		return nil
	}
	name, _ := a.bucket()
	if err := s3utils.CheckValidBucketNameStrict(name); err != nil {
		return fmt.Errorf("the URL must be s3://BUCKET/PREFIX, with no host or login: %w", err)
	}
	_, err := parseEndpoint(a.Endpoint)
	return err
}

// parseEndpoint takes a bare host for https, and "" for Amazon's.
func parseEndpoint(text string) (*url.URL, error) {
	if text == "" {
		text = "s3.amazonaws.com"
	}
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the endpoint must be https://HOST[:PORT], with no path or login")
	}
	return u, nil
}

// Open reaches nothing either.
func (a Address) Open() (Store, error) {
	if err := a.Check(); err != nil {
		return nil, err
	} else if a.IsBucket() {
		return newBucket(a)
	}
	return Dir(a.String()), nil
}
