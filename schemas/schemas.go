// Package schemas holds the published JSON Schema of a spec and the OpenAPI
// file. Both are generated from the Go types and routes in the packages below it.
package schemas

import _ "embed"

//go:generate go run ./internal/generate

// SpecSchema is the JSON Schema of a spec, in draft 2020-12.
//
//go:embed spec.schema.json
var SpecSchema []byte

// OpenAPI describes the HTTP API, in OpenAPI 3.1.
//
//go:embed openapi.json
var OpenAPI []byte
