package words

import (
	"regexp"
	"strings"
)

// Advice is sentences that name commands. Each command follows a colon, and has its words quoted as Quote does.

var namedCommand = regexp.MustCompile(`: ((?:mountgate|kubectl|kubeadm|helm|systemctl|etcdctl|udevadm|u?mount|wipefs|e2fsck|partx|chattr|fuser|rm|mv) (?:'[^'\n]*'|\\'|[^'\n])*?)(?:[.;,] +| (\()|\.?(?:\n|$))`)

// CommandsIn lists those that advice names.
func CommandsIn(advice string) (commands []string) {
	for _, match := range namedCommand.FindAllStringSubmatch(advice, -1) {
		commands = append(commands, match[1])
	}
	return commands
}

// SetOff gives each command a line of its own, from which it can be pasted.
func SetOff(advice string) string {
	return strings.TrimRight(namedCommand.ReplaceAllString(advice, ":\n  $1\n$2"), "\n")
}

// Erase is the command that zeroes a disk. At a terminal, blkdiscard refuses one with a signature, and its --force would erase a mounted one too.
func Erase(device string) string {
	return "wipefs -a " + Quote(device) + " && blkdiscard -z " + Quote(device)
}
