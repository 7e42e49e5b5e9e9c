package images

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/zero/zero/schemas/api"
)

func isMissing(err error) bool {
	answer, ok := errors.AsType[*transport.Error](err)
	return ok && answer.StatusCode == http.StatusNotFound
}

// explain gives a failure its class and next step. It never quotes a registry's answer, which could repeat the login.
func explain(err error, named reference.Named, hasLogin bool) error {
	image, host := reference.FamiliarString(named), reference.Domain(named)
	const orPush = "or push the image with zero image push"
	if api.Is(err, api.Invalid) {
		return api.Errorf(api.Invalid, "the image %s cannot be used: %v", image, err)
	}
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		denied := answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden
		switch {
		case isMissing(err):
			return api.Errorf(api.NotFound, "the image %s was not found at %s: check its name and tag, %s", image, host, orPush)
		case denied && hasLogin:
			return api.Errorf(api.Forbidden, "%s denied access to the image %s: check its name, and the login in the pull secret",
				host, image)
		case denied:
			return api.Errorf(api.Forbidden,
				`%s denied access to the image %s, which is private or does not exist: check its name, set "pull_secret", %s`,
				host, image, orPush)
		case answer.StatusCode == http.StatusTooManyRequests:
			return api.Errorf(api.Unavailable, `%s is limiting requests for the image %s: try again later, or log in with "pull_secret"`,
				host, image)
		}
		return api.Errorf(api.Unavailable, "%s answered %d %s for the image %s: try again later",
			host, answer.StatusCode, http.StatusText(answer.StatusCode), image)
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return api.Errorf(api.Unavailable,
			"the certificate of %s is not trusted (%v): run zero install --trust-ca FILE, with its CA, on every machine of the cluster",
			host, untrusted.Err)
	}
	if isRefusedRealm(err) {
		return api.Errorf(api.Unavailable, "%s sends logins to a token service that is plain HTTP or on another private IP address, "+
			"which control does not follow: have the registry name it by an https URL with a host name, %s", host, orPush)
	}
	cause := "its answer is not that of a registry"
	if errors.Is(err, context.DeadlineExceeded) {
		cause = "it did not answer in time"
	} else if call, ok := errors.AsType[*url.Error](err); ok {
		cause = fmt.Sprintf("%.200s", call.Err)
	}
	return api.Errorf(api.Unavailable, "cannot reach %s to look up the image %s (%s): check the name, the network and any proxy, %s",
		host, image, cause, orPush)
}
