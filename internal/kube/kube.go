// Package kube reaches the few API groups that we use. The generated clientset
// would link, and keep resident, every group of Kubernetes.
package kube

import (
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Config loads a kubeconfig file or, if path is empty, the pod's own credentials.
func Config(path string) (*rest.Config, error) {
	if path == "" {
		return rest.InClusterConfig()
	}
	return clientcmd.BuildConfigFromFlags("", path)
}

// Client holds a REST client for each group.
type Client struct{ Core, Storage, Apps *rest.RESTClient }

// New makes the clients. It does not contact the API server.
func New(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	err := errors.Join(corev1.AddToScheme(scheme), storagev1.AddToScheme(scheme), appsv1.AddToScheme(scheme))
	clientFor := func(path string, version schema.GroupVersion) *rest.RESTClient {
		c := rest.CopyConfig(config)
		c.APIPath, c.GroupVersion, c.UserAgent = path, &version, "mountgate"
		c.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		client, clientErr := rest.RESTClientFor(c)
		err = errors.Join(err, clientErr)
		return client
	}
	client := &Client{Core: clientFor("/api", corev1.SchemeGroupVersion)}
	client.Storage, client.Apps = clientFor("/apis", storagev1.SchemeGroupVersion), clientFor("/apis", appsv1.SchemeGroupVersion)
	return client, err
}
