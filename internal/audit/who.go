package audit

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"strings"
)

// Operator names whoever runs this process: the user who has logged in, also behind sudo or su, and from where.
func Operator() string {
	id := fmt.Sprint(os.Getuid())
	if login, err := os.ReadFile("/proc/self/loginuid"); err == nil && string(login) != "4294967295" { // that is nobody's login
		id = string(login)
	}
	name := "uid " + id
	if account, err := user.LookupId(id); err == nil {
		name = account.Username
	}
	name = cmp.Or(os.Getenv("SUDO_USER"), name)
	if from, _, _ := strings.Cut(os.Getenv("SSH_CONNECTION"), " "); from != "" {
		name += " from " + from
	}
	return name
}
