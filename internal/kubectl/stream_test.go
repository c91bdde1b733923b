package kubectl

import "testing"

func TestAPodsAdviceIsSpelledForThePlugin(t *testing.T) {
	got := (&client{namespace: "store"}).respell("Run:\n  mountgate history changes --keys\nOr:\n  kubectl mountgate history list")
	if want := "Run:\n  kubectl mountgate history changes -n store --keys\nOr:\n  kubectl mountgate history list"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
