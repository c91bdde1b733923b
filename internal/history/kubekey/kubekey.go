// Package kubekey reads what Kubernetes keeps in etcd: which object a key is, and the metadata in its value.
package kubekey

import (
	"bytes"
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Registry is an API server's --etcd-prefix.
type Registry string

// Default is that of kubeadm, k3s and RKE2.
const Default Registry = "/registry"

// Object is what a key names.
type Object struct {
	// Kind is as the key has it: the plural, after the group for a custom resource.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// The kinds that are treated in a way of their own.
const (
	Namespaces  = "namespaces"
	Definitions = "apiextensions.k8s.io/customresourcedefinitions"
	Services    = "services/specs"
	Claims      = "persistentvolumeclaims"
	Volumes     = "persistentvolumes"
)

func (r Registry) prefix() string { return "/" + strings.Trim(string(r), "/") + "/" }

// Parse returns a zero one for a key that is not Kubernetes'.
func (r Registry) Parse(key string) Object {
	rest, isBelow := strings.CutPrefix(key, r.prefix())
	parts := strings.Split(rest, "/")
	if isBelow && len(parts) > 2 && (strings.Contains(parts[0], ".") || parts[0] == "services") {
		parts = append([]string{parts[0] + "/" + parts[1]}, parts[2:]...)
	}
	switch {
	case isBelow && len(parts) == 2:
		return Object{Kind: parts[0], Name: parts[1]}
	case isBelow && len(parts) == 3:
		return Object{Kind: parts[0], Namespace: parts[1], Name: parts[2]}
	}
	return Object{}
}

// Key is that of an object.
func (r Registry) Key(o Object) string {
	if o.Namespace == "" {
		return r.prefix() + o.Kind + "/" + o.Name
	}
	return r.prefix() + o.Kind + "/" + o.Namespace + "/" + o.Name
}

// Home is its namespace, or for a namespace its own name.
func (o Object) Home() string {
	if o.Kind == Namespaces {
		return o.Name
	}
	return o.Namespace
}

// Message is a type of the Kubernetes API.
type Message interface{ Unmarshal([]byte) error }

// Decode reads a value in protobuf or JSON. It reports false for any other, such as one that is encrypted.
func Decode(value []byte, into Message) bool {
	if body, isProtobuf := bytes.CutPrefix(value, []byte("k8s\x00")); isProtobuf {
		var envelope runtime.Unknown
		return envelope.Unmarshal(body) == nil && into.Unmarshal(envelope.Raw) == nil
	}
	return bytes.HasPrefix(value, []byte("{")) && json.Unmarshal(value, into) == nil
}

// Metadata is that of an object of any kind. It is nil if the value cannot be read.
func Metadata(value []byte) *metav1.ObjectMeta {
	var object metav1.PartialObjectMetadata
	if !Decode(value, &object) {
		return nil
	}
	return &object.ObjectMeta
}
