package proof

import (
	"flag"
	"fmt"
	"os"
	"strconv"

	. "github.com/mountgate/mountgate/tests/testbed"
)

var offset = flag.Int("offset", -1, "a scenario's first kill is before step 1 + offset % stride; the default is make's OFFSET, or else comes from HEAD")

// chooseOffset follows the commit: each one kills at other steps, and a failure can be repeated.
func chooseOffset(t T) {
	if flag.Parse(); *offset < 0 {
		text := os.Getenv("MOUNTGATE_TEST_OFFSET") // make test cannot give a flag to one package alone
		if text == "" {
			text = "0x" + Run(t, "git", "-C", Root(), "rev-parse", "HEAD")[:7]
		}
		n, err := strconv.ParseUint(text, 0, 31)
		Must(t, err)
		*offset = int(n)
	}
	fmt.Printf("The kills are sampled with -offset=%d\n", *offset)
}
