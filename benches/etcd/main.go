// Sends batches of YCSB operations to etcd, each as one transaction, and prints the batches done a second.
//
// Usage: load ENDPOINT FILE CLIENTS SECONDS. With 0 seconds, it goes through the file once.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
)

const keyLength, valueLength = 14, 100

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A transaction may write a key only once, so etcd is spared a batch's repeated writes.
func parse(line string) (batch []etcd.Op) {
	written := map[string]bool{}
	for line != "" {
		kind, key, rest := line[0], line[1:1+keyLength], line[1+keyLength:]
		if kind == 'r' {
			batch, line = append(batch, etcd.OpGet(key)), rest
			continue
		}
		if !written[key] {
			batch = append(batch, etcd.OpPut(key, rest[:valueLength]))
		}
		written[key], line = true, rest[valueLength:]
	}
	return batch
}

func main() {
	client := must(etcd.New(etcd.Config{Endpoints: os.Args[1:2]}))
	clients, seconds := must(strconv.Atoi(os.Args[3])), must(strconv.Atoi(os.Args[4]))
	var batches [][]etcd.Op
	for line := range strings.SplitSeq(string(must(os.ReadFile(os.Args[2]))), "\n") {
		batches = append(batches, parse(line))
	}

	var taken, done atomic.Int64
	var running sync.WaitGroup
	start := time.Now()
	for range clients {
		running.Go(func() {
			for {
				next := int(taken.Add(1)) - 1
				if seconds == 0 && next >= len(batches) || seconds > 0 && time.Since(start).Seconds() >= float64(seconds) {
					return
				}
				must(client.Txn(context.Background()).Then(batches[next%len(batches)]...).Commit())
				done.Add(1)
			}
		})
	}
	running.Wait()
	fmt.Print(float64(done.Load()) / time.Since(start).Seconds())
}
