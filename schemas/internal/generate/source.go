package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strconv"

	"github.com/invopop/jsonschema"
)

// source is what reflection cannot see, keyed by import path and name.
type source struct {
	comments  map[string]string
	constants map[string][]any
}

func readSource(dirs ...string) (*source, error) {
	var reader jsonschema.Reflector
	s := &source{constants: map[string][]any{}}
	for _, dir := range dirs {
		if err := reader.AddGoComments(packagePath, dir, jsonschema.WithFullComment()); err != nil {
			return nil, err
		}
		names, err := filepath.Glob(filepath.Join(dir, "*.go"))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
			if err != nil {
				return nil, err
			}
			s.addConstants(packagePath+"/"+dir, file)
		}
	}
	s.comments = reader.CommentMap
	return s, nil
}

func (s *source) addConstants(importPath string, file *ast.File) {
	for _, declaration := range file.Decls {
		group, ok := declaration.(*ast.GenDecl)
		if !ok || group.Tok != token.CONST {
			continue
		}
		for _, line := range group.Specs {
			constant := line.(*ast.ValueSpec)
			typeName, typed := constant.Type.(*ast.Ident)
			if !typed {
				continue
			}
			if literal, ok := constant.Values[0].(*ast.BasicLit); ok && literal.Kind == token.STRING {
				value, _ := strconv.Unquote(literal.Value)
				key := importPath + "." + typeName.Name
				s.constants[key] = append(s.constants[key], value)
			}
		}
	}
}
