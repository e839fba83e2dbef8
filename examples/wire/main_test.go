package main

func Example() {
	main()
	// Output:
	// to ada@example.com: Order 1 is confirmed
	// to ada@example.com: Order 1 has shipped
	// placed 1, shipped 1, emails 2
}
