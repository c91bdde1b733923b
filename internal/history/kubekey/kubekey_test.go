package kubekey

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

var keys = map[string]Object{
	"/registry/pods/shop/web":                {"pods", "shop", "web"},
	"/registry/namespaces/shop":              {Namespaces, "", "shop"},
	"/registry/services/specs/shop/web":      {Services, "shop", "web"},
	"/registry/example.com/widgets/shop/one": {"example.com/widgets", "shop", "one"},
	"/registry/example.com/shop/one":         {"example.com/shop", "", "one"},
	"/registry/health":                       {},
	"/registry2/pods/shop/web":               {},
	"compact_rev_key":                        {},
}

func TestWhatAKeyNames(t *testing.T) {
	for key, want := range keys {
		if got := Default.Parse(key); got != want || got.Kind != "" && Registry("registry/").Key(got) != key {
			t.Errorf("%s gives %+v", key, got)
		}
	}
}

func protobuf() []byte {
	raw, _ := (&corev1.Secret{ObjectMeta: metav1.ObjectMeta{UID: "u"}, Type: "Opaque"}).Marshal()
	envelope, _ := (&runtime.Unknown{Raw: raw}).Marshal()
	return append([]byte("k8s\x00"), envelope...)
}

func TestMetadata(t *testing.T) {
	for value, readable := range map[string]bool{string(protobuf()): true, `{"metadata":{"uid":"u"},"spec":1}`: true, "k8s:enc:aescbc:v1:k:": false, "null": false, "": false} {
		if got := Metadata([]byte(value)); (got != nil) != readable || readable && got.UID != "u" {
			t.Errorf("%q gives %v", value, got)
		}
	}
}

func FuzzObject(f *testing.F) {
	for key := range keys {
		f.Add(key, protobuf())
	}
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		Metadata(value)
		if o := Default.Parse(key); o.Namespace != "" && Default.Key(o) != key {
			t.Fatalf("%q gives %+v", key, o)
		}
	})
}
