// Command pause holds a pod's namespaces, and stands in for a workload.
package main

import "time"

func main() { time.Sleep(1000 * time.Hour) }
