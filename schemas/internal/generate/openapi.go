package main

import (
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/zero/zero/schemas/api"
)

type document struct {
	OpenAPI    string                          `json:"openapi"`
	Info       map[string]string               `json:"info"`
	Security   []map[string][]string           `json:"security"`
	Paths      map[string]map[string]operation `json:"paths"`
	Components components                      `json:"components"`
}

type components struct {
	SecuritySchemes map[string]map[string]string `json:"securitySchemes"`
	Schemas         jsonschema.Definitions       `json:"schemas"`
}

type operation struct {
	ID          string                `json:"operationId"`
	Summary     string                `json:"summary"`
	Security    []map[string][]string `json:"security,omitzero"`
	Parameters  []parameter           `json:"parameters,omitzero"`
	RequestBody *body                 `json:"requestBody,omitzero"`
	Responses   map[string]body       `json:"responses"`
}

type parameter struct {
	Name        string             `json:"name"`
	In          string             `json:"in"`
	Description string             `json:"description,omitzero"`
	Required    bool               `json:"required,omitzero"`
	Schema      *jsonschema.Schema `json:"schema"`
}

type body struct {
	Description string           `json:"description,omitzero"`
	Required    bool             `json:"required,omitzero"`
	Content     map[string]media `json:"content,omitzero"`
}

type media struct {
	Schema *jsonschema.Schema `json:"schema,omitzero"`
}

const componentPrefix = "#/components/schemas/"

func (s *source) openAPI() document {
	shapes := s.shapes(api.SchemaName)
	paths := map[string]map[string]operation{}
	for _, endpoint := range api.Endpoints {
		if paths[endpoint.Path] == nil {
			paths[endpoint.Path] = map[string]operation{}
		}
		paths[endpoint.Path][strings.ToLower(endpoint.Method)] = shapes.operation(endpoint)
	}
	for _, definition := range shapes.definitions {
		referToComponents(definition)
	}
	return document{
		OpenAPI:    "3.1.0",
		Info:       map[string]string{"title": "Zero", "version": "1"},
		Security:   []map[string][]string{{"token": {}}},
		Paths:      paths,
		Components: components{map[string]map[string]string{"token": {"type": "http", "scheme": "bearer"}}, shapes.definitions},
	}
}

func (s *shapes) operation(endpoint api.Endpoint) operation {
	op := operation{ID: endpoint.Name, Summary: endpoint.Summary, Responses: map[string]body{
		strconv.Itoa(endpoint.Status): {Description: http.StatusText(endpoint.Status), Content: s.content(endpoint.Out)},
		"default":                     {Description: "The call failed.", Content: s.content(reflect.TypeFor[api.ErrorBody]())},
	}}
	if endpoint.Out == reflect.TypeFor[api.Document]() {
		op.Security = []map[string][]string{}
	}
	text := &jsonschema.Schema{Type: "string"}
	for segment := range strings.SplitSeq(endpoint.Path, "/") {
		if strings.HasPrefix(segment, "{") {
			op.Parameters = append(op.Parameters, parameter{Name: strings.Trim(segment, "{}"), In: "path", Required: true, Schema: text})
		}
	}
	for _, query := range endpoint.Query {
		op.Parameters = append(op.Parameters, parameter{Name: query.Name, In: "query", Description: query.Description, Schema: text})
	}
	if content := s.content(endpoint.In); content != nil {
		op.RequestBody = &body{Content: content, Required: true}
		if _, isJSON := content["application/json"]; isJSON {
			s.addInput(endpoint.In)
			op.RequestBody.Required = len(s.definitions[s.name(endpoint.In)].Required) > 0
		}
	}
	return op
}

func (s *shapes) content(t reflect.Type) map[string]media {
	mediaType := "application/json"
	switch t {
	case reflect.TypeFor[api.None](), reflect.TypeFor[api.Stream]():
		return nil
	case reflect.TypeFor[api.Archive]():
		return map[string]media{"application/x-tar": {}}
	case reflect.TypeFor[api.FileContent]():
		return map[string]media{"application/octet-stream": {}}
	case reflect.TypeFor[api.MetricsText]():
		return map[string]media{"text/plain": {}}
	case reflect.TypeFor[api.Document]():
		return map[string]media{mediaType: {&jsonschema.Schema{Type: "object"}}}
	case reflect.TypeFor[api.LogLines]():
		mediaType, t = "application/x-ndjson", reflect.TypeFor[api.LogLine]()
	case reflect.TypeFor[api.LogChunks]():
		mediaType, t = "application/x-ndjson", reflect.TypeFor[api.LogChunk]()
	}
	s.add(t)
	return map[string]media{mediaType: {&jsonschema.Schema{Ref: componentPrefix + s.name(t)}}}
}

func referToComponents(schema *jsonschema.Schema) {
	if schema == nil {
		return
	}
	schema.Ref = strings.Replace(schema.Ref, "#/$defs/", componentPrefix, 1)
	referToComponents(schema.Items)
	referToComponents(schema.AdditionalProperties)
	if schema.Properties != nil {
		for pair := schema.Properties.Oldest(); pair != nil; pair = pair.Next() {
			referToComponents(pair.Value)
		}
	}
}
