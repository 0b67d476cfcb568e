// Command dashboards writes Shardkeeper's Grafana dashboards into a folder.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "dashboards:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("give the folder to write into")
	}
	for _, b := range []board{pool(), shards(), findings(), opas()} {
		built, err := b.build()
		if err != nil {
			return fmt.Errorf("%s: %w", b.name, err)
		}
		encoded, err := json.MarshalIndent(built, "", "  ")
		if err != nil {
			return fmt.Errorf("%s: %w", b.name, err)
		}
		if err := os.WriteFile(filepath.Join(args[0], b.name+".json"), append(encoded, '\n'), 0o644); err != nil {
			return err
		}
	}
	return nil
}
