package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/mountgate/mountgate/internal/words"
)

// bucket is a Store under a prefix of an S3 bucket.
type bucket struct {
	Address
	client       *minio.Client
	name, prefix string
}

// silentFor is how long a server may neither take nor send a byte.
const silentFor = 15 * time.Second

// A file below inOneRequest is held in memory whole, and a larger one a part at a time. That allows for 68 GiB.
const inOneRequest, partSize = 5 << 20, 7 << 20

func newBucket(a Address) (Store, error) {
	endpoint, err := parseEndpoint(cmp.Or(a.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")))
	if err != nil {
		return nil, err
	}
	transport, err := minio.DefaultTransport(endpoint.Scheme == "https")
	if err != nil {
		return nil, err
	}
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: silentFor}).DialContext(ctx, network, address)
		return impatientConn{conn}, err
	}
	b := &bucket{Address: a}
	b.name, b.prefix = a.bucket()
	b.client, err = minio.New(endpoint.Host, &minio.Options{
		Creds: credentialsOf(a), Secure: endpoint.Scheme == "https", Transport: transport, MaxRetries: 2,
		Region: cmp.Or(a.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	return b, err
}

// impatientConn bounds a silence, and not a transfer, which may take hours.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silentFor))
	return c.Conn.Read(p)
}

func (c impatientConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silentFor))
	return c.Conn.Write(p)
}

// explain names the cause and the next step. What a server says is not to be trusted with a terminal.
func (b *bucket) explain(doing string, err error) error {
	if err == nil {
		return nil
	}
	reply, answered := errors.AsType[minio.ErrorResponse](err)
	network, _ := errors.AsType[net.Error](err)
	next := "see the server's log"
	switch {
	case network != nil && network.Timeout():
		return fmt.Errorf("%s has not answered for %s; check the server and the network", b.client.EndpointURL(), silentFor)
	case network != nil:
		return fmt.Errorf("%s cannot be reached (%s); check the endpoint and the network", b.client.EndpointURL(), words.Plain(err.Error()))
	case !answered:
		return err
	case reply.Code == minio.NoSuchKey:
		return fs.ErrNotExist
	case reply.StatusCode == http.StatusPreconditionFailed:
		return fs.ErrExist
	case reply.Code == minio.NoSuchBucket:
		next = "create the bucket, or correct the URL"
	case reply.StatusCode == http.StatusInsufficientStorage, strings.Contains(reply.Code, "Quota"):
		next = "the bucket is full: make room, or lower keepFor"
	case reply.StatusCode == http.StatusForbidden:
		next = "check the credentials, which need s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject"
	}
	return fmt.Errorf("the server refuses to %s (%.300s); %s", doing, words.Plain(reply.Code+": "+reply.Message), next)
}

func (b *bucket) List(ctx context.Context, folder string) (entries []Entry, _ error) {
	prefix := b.prefix
	if folder != "" {
		prefix += folder + "/"
	}
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: prefix}) {
		if object.Err != nil {
			return nil, b.explain("list the files", object.Err)
		} else if len(entries) == MaxEntries {
			return nil, errTooMany
		}
		if name, isFolder := strings.CutSuffix(strings.TrimPrefix(object.Key, b.prefix), "/"); object.Key != prefix {
			entries = append(entries, Entry{Name: name, IsFolder: isFolder, Size: object.Size, Modified: object.LastModified})
		}
	}
	return entries, ctx.Err() // which ends a listing with no error of its own
}

func (b *bucket) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err = b.explain("send a file", err); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, ServerError{err}
	}
	return download{body, b}, err
}

// download keeps a connection that breaks from being taken for a file that is cut short.
type download struct {
	io.ReadCloser
	from *bucket
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = ServerError{fmt.Errorf("the download has broken off: %w", d.from.explain("send a file", err))}
	}
	return n, err
}

// Put has the server check each part against its MD5, which Object Lock also requires.
func (b *bucket) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	content, writer := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		writer.CloseWithError(write(writer))
	}()
	defer func() {
		_ = content.Close()
		<-written
	}()
	// With no size, even the smallest file would take three requests.
	start, err := io.ReadAll(io.LimitReader(content, inOneRequest))
	if err != nil {
		return err
	}
	body, size := io.Reader(bytes.NewReader(start)), int64(len(start))
	options := minio.PutObjectOptions{SendContentMd5: true, PartSize: partSize, DisableContentSha256: true}
	if size == inOneRequest {
		body, size = io.MultiReader(body, content), -1
	} else {
		options.SetMatchETagExcept("*")
	}
	_, err = b.client.PutObject(ctx, b.name, b.prefix+name, body, size, options)
	if reply, _ := errors.AsType[minio.ErrorResponse](err); reply.StatusCode == http.StatusNotImplemented && size >= 0 {
		// It knows no conditions. No name is used for two contents, so none is needed.
		_, err = b.client.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(start), size, minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true})
	}
	return b.explain("take a file", err)
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	err := b.explain("delete a file", b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{}))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
