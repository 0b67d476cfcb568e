//go:build !unix

package testbed

import "errors"

func lockFile(string) (unlock func(), err error) { return nil, errors.ErrUnsupported }
