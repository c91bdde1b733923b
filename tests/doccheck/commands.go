package main

import (
	"errors"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// program has the flags of each command, by its whole name, such as "kubectl mountgate history list". They are read from its help.
type program map[string][]string

const own, plugin = "mountgate", "kubectl mountgate"

var (
	listedCommand = regexp.MustCompile(`(?m)^  ([a-z][a-z-]+) +[A-Z]`)
	listedFlag    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[a-z-]+)`)
)

func newProgram(binary string) (program, error) {
	p := program{}
	return p, errors.Join(p.read(binary, own), p.read(binary, plugin))
}

func (p program) read(binary, root string, path ...string) error {
	cmd := exec.Command(binary, append(path, "--help")...)
	cmd.Args[0] = strings.ReplaceAll(root, " ", "-")
	out, err := cmd.Output()
	_, help, _ := strings.Cut(string(out), "Usage:")
	name := strings.Join(append([]string{root}, path...), " ")
	for _, match := range listedFlag.FindAllStringSubmatch(help, -1) {
		p[name] = append(p[name], match[1], match[2])
	}
	for _, match := range listedCommand.FindAllStringSubmatch(help, -1) {
		if match[1] != own && match[1] != "help" { // a line of the usage, and what would list them all again
			err = errors.Join(err, p.read(binary, root, append(slices.Clone(path), match[1])...))
		}
	}
	return err
}

var (
	inline     = regexp.MustCompile("`([^`\n]+)`")
	separator  = regexp.MustCompile(`&&|[|;#\n]| -- `)
	invocation = regexp.MustCompile(`^(?:exec |sudo )?((?:kubectl )?mountgate) +(.*)`)
	verb       = regexp.MustCompile(`^[a-z][a-z-]*$`)
)

// othersFlags are those of etcd, Kubernetes, Helm and the tests that the manual names by themselves.
var othersFlags = strings.Fields(`--auto-tls --peer-auto-tls --listen-metrics-urls --client-cert-auth --trusted-ca-file --peer-trusted-ca-file --cert-file
--listen-client-http-urls --config-file --wal-dir --initial-advertise-peer-urls --quota-backend-bytes --force-new-cluster --cluster-reset
--patches --set --force-conflicts --delete-emptydir-data --peer-cert-allowed-cn`)

// unknownIn checks each command line. A flag that stands alone must be some command's, or a known one of another program.
func (p program) unknownIn(text string) (problems []string) {
	var code []string
	for _, match := range fenced.FindAllStringSubmatch(text, -1) {
		code = append(code, match[2])
	}
	for _, match := range inline.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
		first, _, _ := strings.Cut(match[1], " ")
		flag, _, _ := strings.Cut(first, "=")
		switch isOurs := func(flags []string) bool { return slices.Contains(flags, flag) }; {
		case strings.HasPrefix(flag, "--") && !strings.HasSuffix(flag, "*"):
			if !isOurs(othersFlags) && !slices.ContainsFunc(slices.Collect(maps.Values(p)), isOurs) {
				problems = append(problems, "no command has the flag "+flag)
			}
		case p[own+" "+first] != nil && strings.Contains(match[1], " --"): // such as: restore --alone
			if p.check(plugin, match[1]) != "" {
				code = append(code, own+" "+match[1])
			}
		default:
			code = append(code, match[1])
		}
	}
	for _, line := range separator.Split(strings.Join(code, "\n"), -1) {
		if match := invocation.FindStringSubmatch(strings.TrimSpace(line)); match != nil {
			if problem := p.check(match[1], match[2]); problem != "" {
				problems = append(problems, problem)
			}
		}
	}
	return problems
}

// check returns "" if the command and its flags exist.
func (p program) check(name, arguments string) string {
	words := strings.Fields(arguments)
	for len(words) > 0 && verb.MatchString(words[0]) && p.hasCommands(name) {
		if name += " " + words[0]; p[name] == nil {
			return "there is no command " + name
		}
		words = words[1:]
	}
	for _, word := range words {
		if flag, _, _ := strings.Cut(word, "="); len(flag) > 1 && flag[0] == '-' && !slices.Contains(p[name], flag) {
			return name + " has no flag " + flag
		}
	}
	return ""
}

func (p program) hasCommands(name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(p)), func(other string) bool { return strings.HasPrefix(other, name+" ") })
}
